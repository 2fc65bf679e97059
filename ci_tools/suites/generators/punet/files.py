"""Writes a generated model's files. Stored results name these recipes, so their names are fixed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ci_tools.model.tensors.archives import write_irpa
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.punet.network import build
from ci_tools.suites.generators.punet.params import Params, draw_input, draw_weight
from ci_tools.suites.generators.punet.reference import Reference
from ci_tools.toolchain.backends.cpu import usable_cores
from ci_tools.util import cancel
from ci_tools.util.workers import Workers

# The tolerance, as a multiple of the largest error that jitter causes in the reference.
_MARGIN = 2.0
# The maximum of a small sample varies too much, so small results are jittered several times.
_ERRORS_WANTED = 8192
_MOST_TRIALS = 8
_WEIGHTS_PER_CORE = 16  # drawn at a time. Most are small: scales and biases


def _weight_source(params: Params) -> Callable[[str], Array]:
    """Draw each weight when it is asked for, so the real widths fit in memory."""
    declared = {parameter.name: parameter for parameter in build(params)[1]}
    drawn = count()

    def draw(name: str) -> Array:
        cancel.step(next(drawn) % len(declared), len(declared))
        return draw_weight(declared[name], params.seed)

    return draw


def inputs_of(params: Params) -> list[Array]:
    return [draw_input(name, params) for name in params.inputs]


def allowed_error(params: Params, expected: Array) -> float:
    jittered = Reference(params, _weight_source(params), np.random.default_rng(params.seed))
    trials = min(_MOST_TRIALS, -(-_ERRORS_WANTED // expected.size))
    results = (jittered.run(inputs_of(params)).astype("float32") for _ in range(trials))
    return _MARGIN * max(float(np.abs(result - expected).max()) for result in results)


def write_program(given: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    path.write_text(build(_params(given))[0])


def write_weights(given: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    params = _params(given)
    declared, cores = build(params)[1], usable_cores()
    at_once = _WEIGHTS_PER_CORE * cores

    def drawn(pool: Workers) -> Iterator[tuple[str, Array]]:
        for start in range(0, len(declared), at_once):
            cancel.step(start, len(declared))
            batch = declared[start : start + at_once]
            yield from pool.map(
                lambda parameter: (parameter.name, draw_weight(parameter, params.seed)), batch
            )

    with Workers(cores) as pool:
        write_irpa(drawn(pool), path)


def write_input(given: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    np.save(path, draw_input(given["input"], _params(given)))


def write_expected(given: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    params = _params(given)
    result = Reference(params, _weight_source(params)).run(inputs_of(params))
    np.save(path, np.ascontiguousarray(result))


def write_bound(given: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    np.save(path, np.float32(allowed_error(_params(given), np.load(needs[0]))))


def _params(given: dict[str, Any]) -> Params:
    return msgspec.convert(given["model"], Params)


RECIPES = {
    "program": write_program,
    "weights": write_weights,
    "input": write_input,
    "expected": write_expected,
    "bound": write_bound,
}
