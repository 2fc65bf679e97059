"""`source: {torch: ...}`: the export, what it is cached by, PyTorch as its judge, and its bundle."""

import itertools
import json
import subprocess
import sys
import venv
import zipfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ci_tools.run.child.calls import MistakeError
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

    class Counting(torch.nn.Module):
        def forward(self, x):
            return x, x.sum().item()

    def counting():
        return Counting(), torch.ones(2)

    class Drawing(torch.nn.Module):
        def forward(self, x):
            return x + torch.from_numpy(np.random.default_rng().random(64, "float32")) / 20

    def drawing():
        return Drawing(), torch.randn(64)

    class Routing(torch.nn.Module):
        def forward(self, x):
            rows, columns = torch.where(x > 0)
            return x[rows] * x[rows, columns, None]

    def routing():
        return Routing(), torch.randn(4, 2)
    """
ORDINARY = """
    import numpy as np
    import torch
    import transformers
    from torch import nn

    def llama():
        sizes = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
        config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
        inputs = {"input_ids": torch.randint(100, (1, 8)), "attention_mask": torch.ones(1, 8).long()}
        return transformers.LlamaForCausalLM(config).half(), inputs

    def attention():
        return nn.MultiheadAttention(16, 2).bfloat16(), [torch.randn(5, 2, 16).bfloat16()] * 3

    def weight_norm():
        layer = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3))
        return layer, (torch.randn(2, 3, 8, 8),), ({0: torch.export.Dim("batch", max=64)},)

    def lazy():
        return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()), torch.randn(2, 8)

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

    class Past:
        def __init__(self):
            self.keys, self.dtype = [torch.randn(3, 4)], torch.float32

    class Decoder(nn.Module):
        def forward(self, x, past):
            past.keys[0] = torch.cat([past.keys[0], x.to(past.dtype)])
            return past.keys[0].sum(0), past

    def cached():
        return Decoder(), (torch.randn(1, 4), Past()), {"x": None, "past": [{0: "length"}]}

    def padded():
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
        mask = torch.tensor([[False, False, True]])
        return encoder, {"src": torch.randn(1, 3, 8), "src_key_padding_mask": mask}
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
    assert "takes ?x4xf32, 2xi1; returns ?x7xf32" in iree_ci("init", "model.py:build").text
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


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "told"), [("counting", "as from .item()"), ("routing", "torch.aten.index.Tensor")]
)
def test_what_cannot_be_checked_is_named_as_the_user_wrote_it(model, name, told):
    done = iree_ci(
        "run", write("s.yaml", f'cases: [{{id: it, source: {{torch: "{model}:{name}"}}}}]')
    )
    assert (done.case["outcome"], told in done.case["reason"]) == ("fail", True), done.text


def test_an_export_obeys_the_cases_timeout_and_may_need_a_checkpoint():
    write("slow.py", "import time; time.sleep(60)")
    with zipfile.ZipFile("weights.pt", "w") as checkpoint:
        checkpoint.writestr("weights/data.pkl", "")
    source = '{torch: "slow.py:build", needs: [weights.pt]}'
    done = iree_ci("run", write("s.yaml", f"cases: [{{id: it, timeout: 0.2, source: {source}}}]"))
    assert (done.case["stage"], "limit of 0.2 s" in done.case["reason"]) == ("import", True)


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


def judged(module, examples, *arrays):
    """Have PyTorch call the module on the arrays. Return its answer and its two lists of results."""
    from ci_tools.run.child.torch_judge import judge
    from ci_tools.run.child.torch_model import save_tensors

    values = {str(at): f"{at}.npy" for at in range(len(arrays))}
    for name, array in zip(values.values(), arrays, strict=True):
        np.save(name, array)
    save_tensors({}, weights := Path("none.safetensors"))
    call = {"function": None, "inputs": list(values), "results": [], "repeat": 1}
    request = {"weights": weights, "values": values, "steps": [call]}
    answer = judge(lambda: lambda: (module, examples), request, Path.cwd())
    assert not answer["not_widened"]
    return answer, *(list(np.load(f"{name}.npz").values()) for name in ("exact", "own"))


@pytest.mark.slow
def test_only_rounding_differs_between_pytorchs_two_runs():
    torch = pytest.importorskip("torch")

    class Drifting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.seen = 0, []

        def forward(self, x):
            self.calls += 1
            self.seen.append(x)
            lowest = torch.full_like(x, torch.finfo(x.dtype).min)
            return x * self.calls, sum(self.seen), lowest, x * np.random.randint(1000)

    _, exact, own = judged(Drifting(), torch.ones(1).half(), np.ones(1, "float16"))
    assert np.ravel(exact).tolist() == np.ravel(own).tolist() == [1, 1, -65504, 684]


@pytest.mark.slow
def test_state_outside_the_module_or_a_branch_on_a_type_is_not_taken_for_noise():
    torch = pytest.importorskip("torch")
    counter, total, array = itertools.count(2), torch.zeros(2), np.ones(1, "float32")
    second, shared = total[1:], torch.from_numpy(array)

    class Drifting(torch.nn.Module):
        def forward(self, x):
            total.add_(x)
            before = shared * x
            array[0] += 1
            unseeded = int(np.random.default_rng().integers(1000))
            by_type = 5 if x.dtype == torch.float16 else 6
            largest = torch.nan_to_num(x / 0)
            return x * next(counter), second * 3, before, x * by_type, largest, x * unseeded

    _, exact, own = judged(Drifting(), torch.ones(1).half(), np.ones(1, "float16"))
    assert np.ravel(exact).tolist() == np.ravel(own).tolist()
    assert np.ravel(exact).tolist()[:5] == [2, 3, 1, 5, 65504]


@pytest.mark.slow
def test_a_module_with_its_own_generator_is_known_to_be_random():
    torch = pytest.importorskip("torch")

    class Noisy(torch.nn.Module):
        def forward(self, x):
            return x + torch.rand(1, generator=torch.Generator())

    assert judged(Noisy(), torch.ones(1), np.ones(1, "float32"))[0]["is_random"]


@pytest.mark.slow
def test_an_lstm_is_replayed_in_f64():
    torch = pytest.importorskip("torch")
    x = np.ones((3, 1, 8), "float32")
    _, (exact, *_), (own, *_) = judged(torch.nn.LSTM(8, 8), torch.from_numpy(x), x)
    assert 0 < np.abs(exact - own).max() < 1e-6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_named_as_the_cause():
    torch = pytest.importorskip("torch")
    with pytest.raises(MistakeError, match="the module is TorchScript"):
        judged(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), torch.ones(1))
    with pytest.raises(MistakeError, match="its layer '0' is TorchScript"):
        judged(torch.nn.Sequential(torch.jit.script(torch.nn.ReLU())), torch.ones(1))


@pytest.mark.exhaustive
def test_a_value_that_the_export_froze_fails_and_the_export_is_named(model):
    write("s.yaml", 'cases: [{id: it, source: {torch: "model.py:drawing"}}]')
    done = iree_ci("run", "s.yaml")
    assert (done.case["outcome"], "The fault is in the export" in done.text) == ("fail", True)


@pytest.mark.slow
def test_an_f32_result_has_noise_though_its_input_is_f16():
    torch = pytest.importorskip("torch")

    class Upcasting(torch.nn.Linear):
        def forward(self, x):
            return super().forward((x * 2).float())

    x = np.linspace(0, 1, 64, dtype="float16")
    _, (exact,), (own,) = judged(Upcasting(64, 64), torch.from_numpy(x), x)
    assert 0 < np.abs(exact - own).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("examples", [(), [], {}, (1, 2)])
def test_too_few_or_too_many_examples_are_not_taken_for_one_argument(examples):
    torch = pytest.importorskip("torch")
    with pytest.raises(MistakeError, match=r"do not fit ReLU\.forward"):
        judged(torch.nn.ReLU(), examples)


@pytest.mark.slow
def test_tensors_are_found_in_any_object_that_a_module_takes_or_gives():
    torch = pytest.importorskip("torch")

    @dataclass(slots=True)
    class Box:
        held: object

    class Unboxing(torch.nn.Module):
        def train(self, mode=True):  # as some libraries write it, with no result
            super().train(mode)

        def forward(self, boxes):
            return Box(boxes[0].held), deque([boxes[1].held]), {"": boxes[0].held + 2}.values()

    examples = [Box(torch.zeros(1)), Box(torch.zeros(1))]
    _, exact, _ = judged(Unboxing(), examples, np.float32([1]), np.float32([2]))
    assert np.ravel(exact).tolist() == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-11), ("float32", 2**-24)])
def test_pytorchs_noise_is_that_of_the_modules_own_types_despite_its_casts(dtype, step):
    torch = pytest.importorskip("torch")

    class Casting(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(super().forward(x).float().tanh().to(getattr(torch, dtype)))

    x = np.random.default_rng(0).normal(size=(1, 4, 16, 16)).astype(dtype)
    module = Casting(4, 4, 3).to(getattr(torch, dtype))
    answer, (exact,), (own,) = judged(module, torch.from_numpy(x), x)
    assert answer["types"] == [dtype]
    assert step / 10 < np.abs(exact - own).max() / np.abs(exact).max() < step * 10


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", ["llama", "attention", "weight_norm", "lazy", "double", "stateful", "cached", "padded"]
)
def test_ordinary_modules_pass(name):
    pytest.importorskip("transformers")
    write("ordinary.py", ORDINARY)
    write("s.yaml", f'cases: [{{id: it, source: {{torch: "ordinary.py:{name}"}}}}]')
    done = iree_ci("run", "s.yaml")
    assert done.case["outcome"] == "pass", done.text


@pytest.mark.exhaustive
def test_sdxl_mini_passes():
    pytest.importorskip("diffusers")
    done = iree_ci("run", "sdxl-mini")
    assert list(done.outcomes.values()) == ["pass"] * 5, done.text


def reads_of(code):
    """Run the user's code as an export does, and return what it was seen to depend on."""
    write("user.py", code)
    watch = f"""
import json, pathlib, sys
sys.path.insert(1, {str(CHILD)!r})
from reads import Reads
reads = Reads(pathlib.Path("/absent"))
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
        ("import importlib.util as util; util.find_spec('helpers.new')", "read", "helpers/new.py"),
        ("import os; os.path.realpath('latest')", "read", "latest"),
        ("open('new', 'w').close(); open('new').read()", "read", "new"),
        ("import glob; glob.glob('helpers/*.pt')", "listed", "helpers"),
    ],
)
def test_an_export_depends_on_all_that_it_reads_or_looks_for(code, kind, name):
    write("data.bin", "1")
    write("helpers/layers.py", "")
    Path("latest").symlink_to("helpers")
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
