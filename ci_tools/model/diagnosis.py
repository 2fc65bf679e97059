"""What results keep of the work of `triage` and `fuzz`, for the reports to show."""

from typing import Literal

from ci_tools.model.case import Frozen

Compared = Literal["pass", "types", "device", "import"]  # what is held against the right values


class LayerError(Frozen, frozen=True):
    name: str
    error: float | None  # the norm of the difference over that of the right values; None for NaN
    is_first: bool = False  # whether it is the first that goes wrong


class LayerErrors(Frozen, frozen=True):
    """How far each layer's result is from the right one, in the order in which they run."""

    compared: Compared
    layers: tuple[LayerError, ...]


class Diagnosis(Frozen, frozen=True):
    """A case's triage. Its IR has no large constants, and is there only if a reproducer is."""

    findings: tuple[str, ...]  # sentences, the culprit first
    ruled_out: tuple[str, ...] = ()
    culprit: str = ""  # the pass, or else the phase
    errors: LayerErrors | None = None
    diff: str = ""
    before: str = ""  # this and the next two are empty where the IR is long
    after: str = ""
    reproducer: str = ""
    folder: str = ""  # the triage's, from the results folder
    files: tuple[str, ...] = ()  # those there that are worth a link


class FuzzCause(Frozen, frozen=True):
    id: str  # of its case, which is run only if the cause is new
    count: int
    known: bool
    summary: str


class FuzzRun(Frozen, frozen=True):
    programs: int
    unjudged: int = 0
    wrong_on_base: int = 0
    causes: tuple[FuzzCause, ...] = ()
