"""`api.check` on PyTorch modules that exist only in this process."""

import dataclasses
import importlib
import linecache
import threading

import pytest

from ci_tools import api
from tests.support.cli import write

torch = pytest.importorskip("torch")
cloudpickle = pytest.importorskip("cloudpickle")
pytest.importorskip("iree.turbine")
pytestmark = pytest.mark.slow

X = torch.arange(8.0).reshape(2, 4)
SCALED = """
    import functools
    import threading
    import torch

    SCALE, LOCK = 1.0, threading.Lock()

    @functools.cache
    def scale():
        return SCALE

    class Scaled(torch.nn.Linear):
        def forward(self, x):
            with LOCK:
                return super().forward(x) * scale()
    """
CELL = """
class Branching(torch.nn.Module):
    def forward(self, x):
        def branch():
            return x if x.sum() > 0 else -x
        return branch()
"""


@pytest.fixture
def layers(tmp_path, monkeypatch):
    """A module of the user's that can be imported."""
    monkeypatch.syspath_prepend(tmp_path)
    name = f"layers_{tmp_path.name}"
    write(f"{name}.py", SCALED)
    return importlib.import_module(name)


def test_a_local_module_is_judged_by_pytorch_and_left_as_it_was():
    @dataclasses.dataclass
    class Pair:
        left: torch.Tensor
        right: torch.Tensor

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)
            torch.nn.utils.parametrize.register_parametrization(
                self.linear, "weight", torch.nn.Tanh()
            )

        def forward(self, pair, *, gain):
            assert pair.left.ndim == 2  # which pytest rewrites
            return {"y": self.norm(self.linear(pair.left) - pair.right) * gain}

    torch.export.register_dataclass(Pair)
    net = Net()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    case = api.check(net, inputs={"pair": Pair(X, X.flip(0)), "gain": 2.0})
    assert case.id == "check/Net" and case.judge.startswith("PyTorch")
    assert net.training and not net._forward_hooks
    torch.testing.assert_close(dict(net.state_dict()), before, atol=0, rtol=0)
    assert not cloudpickle.list_registry_pickle_by_value()


@pytest.mark.exhaustive
def test_a_failed_export_shows_the_line_even_of_a_notebooks_cell(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    notebook = {"__name__": "__main__", "torch": torch}
    exec(compile(CELL, "<cell>", "exec"), notebook)
    with pytest.raises(
        AssertionError, match=r"line 5, in branch\n.*return x if x.sum\(\) > 0 else -x"
    ):
        api.check(notebook["Branching"](), X, out="results")


@pytest.mark.exhaustive
def test_changed_weights_and_code_are_checked_as_they_are_now(layers):
    def check():
        rows = [{0: torch.export.Dim("rows")}]
        api.check(net, [X.numpy()], expect=[net(X)], dynamic_shapes=rows, out="results")

    net = layers.Scaled(4, 4)
    check()
    net.weight.data += 1
    check()
    layers.SCALE = 3.0  # which its file does not say
    layers.scale.cache_clear()
    check()


def test_a_module_that_cannot_be_pickled_is_no_verdict():
    net = torch.nn.Linear(4, 4)
    net.lock = threading.Lock()
    with pytest.raises(api.CiError, match=r"Linear or its inputs cannot be pickled.*lock"):
        api.check(net, X)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_no_verdict():
    with pytest.raises(api.CiError, match="the module is TorchScript"):
        api.check(torch.jit.script(torch.nn.ReLU()), X)
