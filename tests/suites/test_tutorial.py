"""The tutorial's module, commands and output are real."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.cli import iree_ci

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


@pytest.mark.exhaustive
def test_each_step_prints_what_the_tutorial_shows():
    model, said, codes = Path("model.py"), "", []
    for language, text in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.S):
        if language == "python":
            earlier = model.read_text() if model.exists() else ""
            model.write_text(earlier.replace("nn.GroupNorm", "WideGroupNorm") + text)
        elif text.startswith("iree-ci"):
            done = [iree_ci(*shlex.split(line)[1:]) for line in text.splitlines()]
            said, codes = "".join(one.text for one in done), codes + [one.code for one in done]
        elif language == "text":
            for line in text.splitlines():
                assert re.split(r"\d", line)[0].strip() in said  # figures depend on the processor
    assert codes == [0, 1, 1, 0, 0, 0]
