"""`source: {torch: ...}`: the export, what it is cached by, PyTorch as its judge, and its bundle."""

import json
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ci_tools.run.user_python import CHILD
from tests.support.cli import iree_ci, write

MODEL = """
    import numpy as np
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 3)
            self.unseeded = torch.from_numpy(np.random.default_rng().random(3, "float32"))
            self.offset = float(np.load("offset" + ".npy"))

        def forward(self, x, *, mask, scale):
            y = self.linear(x) * self.unseeded * scale + self.offset
            return {"both": torch.concat([y, x], 1), "more": (None, mask.new_ones(()) & mask)}

    def build():
        with open("builds.log", "a") as log:
            log.write("built\\n")
        x = torch.randn(5, 4)
        torch._dynamo.mark_dynamic(x, 0)
        return Net(), {"x": x, "mask": torch.tensor([True, False]), "scale": 2.0}

    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    def branching():
        return Branching(), torch.ones(2)
    """
ORDINARY = """
    import numpy as np
    import torch
    import transformers
    from torch import nn

    def llama():
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
        config = transformers.LlamaConfig(100, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
        inputs = {"input_ids": torch.randint(100, (1, 8)), "attention_mask": torch.ones(1, 8).long()}
        return transformers.LlamaForCausalLM(config).half(), inputs

    def attention():
        return nn.MultiheadAttention(16, 2).bfloat16(), [torch.randn(5, 2, 16).bfloat16()] * 3

    def weight_norm():
        layer = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3))
        return layer, (torch.randn(2, 3, 8, 8),), ({0: torch.export.Dim("batch", max=64)},)

    def double():
        return nn.Linear(4, 4).double(), torch.randn(2, 4).double()

    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(4))

        def forward(self, x, cache):
            self.calls += 1
            cache[0] = x
            return cache.sum(0) * self.calls

    def stateful():
        return Stateful(), (torch.randn(4), torch.randn(3, 4))
    """


@pytest.fixture
def model():
    pytest.importorskip("iree.turbine")
    np.save("offset.npy", 1.0)
    return write("model.py", MODEL)


def builds():
    return Path("builds.log").read_text().count("built")


def members(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {Path(name).name for name in archive.namelist()}


@pytest.mark.slow
def test_a_module_is_drafted_judged_cached_and_bundled(model, monkeypatch):
    assert "judged by PyTorch" in iree_ci("init", "model.py:build").text
    with Path("suite.yaml").open("a") as suite:
        suite.write('    inputs: [{random: 7x4xf32}, "2xi1=1 0"]\n')
    done = iree_ci("run", "suite.yaml")
    assert (done.case["outcome"], len(done.case["comparisons"])) == ("pass", 2), done.text
    assert done.case["judge"].startswith("PyTorch 2.")
    assert builds() == 2  # for the export, and for the judge

    assert iree_ci("bundle", "suite.yaml", "--out", "whole.zip").code == 0
    with monkeypatch.context() as workflow:
        workflow.setenv("GITHUB_ACTIONS", "true")
        assert iree_ci("bundle", "suite.yaml", "--out", "public.zip").code == 0
    assert builds() == 2
    assert "weights.safetensors" in members("whole.zip") - members("public.zip")

    elsewhere = ("--cache-dir", "empty", "--reference-python", "absent")
    done = iree_ci("run", "--bundle", "public.zip", *elsewhere)
    assert (done.case["outcome"], "upload-weights" in done.text) == ("error", True)
    model.rename("moved.py")
    assert iree_ci("run", "--bundle", "whole.zip", *elsewhere).case["outcome"] == "pass"

    Path("moved.py").rename(model)
    np.save("offset.npy", 2.0)
    assert iree_ci("run", "suite.yaml", "--compile-only").code == 0
    assert builds() == 3


@pytest.mark.slow
def test_a_failed_export_shows_the_users_own_line(model):
    write("s.yaml", 'cases: [{id: it, source: {torch: "model.py:branching"}}]')
    done = iree_ci("run", "s.yaml")
    line = model.read_text().split("x.sum()")[0].count("\n") + 1
    assert (done.code, done.case["stage"]) == (1, "import")
    assert f"model.py:{line}: GuardOnDataDependentSymNode" in done.case["reason"]
    assert "return x if x.sum() > 0 else -x" in done.text


def test_an_environment_without_pytorch_gets_the_line_that_installs_it():
    venv.create("bare")
    done = iree_ci("run", "sdxl-mini", "-k", "unet", "--reference-python", "bare")
    assert done.case["outcome"] == "error"
    assert "bare/bin/python -m pip install torch iree-turbine" in done.case["reason"]


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ("source: {torch: model.py}", "is not FILE:FUNCTION"),
        ('source: {torch: "m.py:f", path: m.mlir}', "`path` has no effect beside `torch`"),
        ('source: {torch: "m.py:f"}, weights: {model: w.irpa}', "brings its weights"),
    ],
)
def test_a_mistake_in_the_source_is_refused_with_its_line(keys, told):
    done = iree_ci("list", write("s.yaml", f"cases:\n  - {{id: it, {keys}}}"))
    assert (done.code, "s.yaml:2" in done.text, told in done.text) == (2, True, True), done.text


@pytest.mark.slow
def test_a_norm_that_iree_sums_in_f16_is_wrong_and_the_sum_is_named():
    pytest.importorskip("iree.turbine")
    done = iree_ci("run", "sdxl-full", "--only", "sdxl-full/faults/group-norm")
    assert done.case["outcome"] == "xfail", done.text
    assert "keeps a sum of 40,960 terms in f16" in json.dumps(done.case)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-11), ("float32", 2**-24)])
def test_pytorchs_noise_is_that_of_the_modules_own_types_despite_its_casts(dtype, step, tmp_path):
    torch = pytest.importorskip("torch")
    from ci_tools.run.child.torch_judge import judge
    from ci_tools.run.child.torch_model import save_tensors

    class Casting(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(super().forward(x).float().tanh().to(getattr(torch, dtype)))

    x = np.random.default_rng(0).normal(size=(1, 4, 16, 16)).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    save_tensors({}, weights := tmp_path / "none.safetensors")
    call = {"function": None, "inputs": ["x"], "results": [], "repeat": 1}
    request = {"weights": weights, "values": {"x": "x.npy"}, "steps": [call]}

    def build():
        return Casting(4, 4, 3).to(getattr(torch, dtype)), torch.from_numpy(x)

    answer = judge(lambda: build, request, tmp_path)
    exact, own = (np.load(tmp_path / f"{name}.npz")["result 0 0"] for name in ("exact", "own"))
    assert (answer["not_widened"], answer["types"]) == ("", [dtype])
    assert step / 10 < np.abs(exact - own).max() / np.abs(exact).max() < step * 10


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["llama", "attention", "weight_norm", "double", "stateful"])
def test_ordinary_modules_pass(name):
    write("ordinary.py", ORDINARY)
    write("s.yaml", f'cases: [{{id: it, source: {{torch: "ordinary.py:{name}"}}}}]')
    done = iree_ci("run", "s.yaml")
    assert done.case["outcome"] == "pass", done.text


@pytest.mark.exhaustive
def test_sdxl_mini_passes():
    done = iree_ci("run", "sdxl-mini")
    assert list(done.outcomes.values()) == ["pass"] * 5, done.text


def reads_of(code):
    """Run the user's code as an export does, and return what it was seen to depend on."""
    write("user.py", code)
    watch = f"""
import json, pathlib, sys
sys.path.insert(1, {str(CHILD)!r})
from reads import Reads
reads = Reads(pathlib.Path.cwd(), pathlib.Path("/absent"))
import user
print(json.dumps(reads.summary()))
"""
    return json.loads(subprocess.check_output([sys.executable, "-B", "-c", watch]))


@pytest.mark.parametrize(
    ("code", "kind", "name"),
    [
        ("open('da' + 'ta.bin').read()", "read", "data.bin"),
        ("import os; os.path.exists('not' + '_yet.pt')", "read", "not_yet.pt"),
        ("import pathlib; pathlib.Path('not' + '_yet.pt').is_file()", "read", "not_yet.pt"),
        ("import ctypes; ctypes.CDLL(None).open('data.bin'.encode(), 0)", "read", "data.bin"),
        ("import helpers.layers", "read", "helpers/layers.py"),
        ("import colorsys", "read", "colorsys.py"),  # which would hide Python's own
        ("import glob; glob.glob('helpers/*.pt')", "listed", "helpers"),
    ],
)
def test_an_export_depends_on_all_that_it_reads_or_looks_for(code, kind, name):
    write("data.bin", "1")
    write("helpers/layers.py", "")
    found = reads_of(code)
    assert (str(Path(name).absolute()) in found[kind], found["is_complete"]) == (True, True)


@pytest.mark.parametrize(
    "code",
    [
        "import subprocess; subprocess.run(['true'])",
        "import socket; server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())",
        "text = open('count').read(); open('count', 'w').write(text + '1')",
    ],
)
def test_an_export_is_not_kept_if_more_than_files_can_sway_it(code):
    write("count", "1")
    assert not reads_of(code)["is_complete"]
