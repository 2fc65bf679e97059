"""Rewrites a spec so that each matcher leaves its mark on the operations that it configures.

A matcher may not change the IR, and matchers share actions. So each pair gets its own copy of its
action, which annotates the operation first. Lines stay where they were, for the sake of errors.
"""

import re
from dataclasses import dataclass

from ci_tools.mlir.syntax import without_comments
from ci_tools.mlir.tuning_spec import Edit, edited, match_lists

MARK = "iree_ci.fired."
_HANDLE = re.compile(r'(%[\w$.-]+)\s*:\s*(!transform\.(?:any_op|op<"[^"]*">))')


@dataclass(frozen=True)
class Instrumented:
    text: str
    matchers: tuple[str, ...]  # an operation marked MARK + N was configured through matchers[N]
    complete: bool  # False when some pair could not be marked, or there is none


def instrument(spec: str) -> Instrumented:
    text = without_comments(spec)  # a copy goes on one line, which a comment would cut short
    pairs = [pair for _, listed in match_lists(text) for pair in listed]
    edits: list[Edit] = []
    matchers: list[str] = []
    for pair in pairs:
        action = pair.action
        if action and (handle := _HANDLE.search(text, action.arguments, action.body)):
            name = f"iree_ci_action_{len(matchers)}"
            copy = (
                f" transform.named_sequence @{name}{text[action.arguments : action.body + 1]}"
                f' transform.annotate {handle[1]} "{MARK}{len(matchers)}" : {handle[2]} '
                f"{text[action.body + 1 : action.end]}"
            ).replace("\n", " ")
            edits += [(pair.action_start, pair.end, name), (action.end, action.end, copy)]
            matchers.append(pair.matcher)
    return Instrumented(edited(text, edits), tuple(matchers), 0 < len(matchers) == len(pairs))
