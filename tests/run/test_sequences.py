"""Whatever came before, a verdict is that of a plain run from nothing."""

import pytest

from tests.support.sequences import STEPS, Sequence, WrongVerdictError

pytestmark = pytest.mark.slow


# Between them, these seeds take every kind of step but `rerun`.
@pytest.mark.parametrize("seed", [18, pytest.param(15, marks=pytest.mark.exhaustive)])
def test_every_verdict_is_that_of_a_plain_run(tmp_path_factory, seed):
    Sequence(tmp_path_factory.mktemp("sequence"), seed).take(STEPS)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("mechanism", "seed", "symptom"),
    [
        ("control", 0, "an unheard-of fault"),
        ("identity of tools", 8, "in a plain run"),
        ("identity of cases", 18, "in a plain run"),
        ("one run a folder", 1, "a killed run is reported"),
    ],
)
def test_the_sequences_notice_a_mechanism_that_is_taken_out(
    tmp_path_factory, mechanism, seed, symptom
):
    with pytest.raises(WrongVerdictError, match=symptom):
        Sequence(tmp_path_factory.mktemp("sequence"), seed, without=mechanism).take(STEPS)
