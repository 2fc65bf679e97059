"""Nothing is reused, or published, unless all that it was made from is unchanged."""

import os
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from onnx import helper, numpy_helper

from ci_tools.model.case import Case, LocalFile, Module
from ci_tools.model.options import RunOptions
from ci_tools.run.build import Built
from ci_tools.run.config import open_config
from ci_tools.run.identity import demands
from ci_tools.run.plan import plan_case
from ci_tools.toolchain.flags import anchored, named_by_flags
from tests.run.test_edited_inputs import DOES_NOTHING, save_model
from tests.support.cli import iree_ci, write
from tests.support.programs import DOUBLE, RIGHT, WRONG, suite
from tests.support.toolchains import build_tree, on_models, real_tool

REAL = 'exec "$REAL" "$@"'
SQUARE = DOUBLE.replace("addf", "mulf")


def script(path, text, shell="/bin/sh"):
    write(path, f"#!{shell}\n{text}\n").chmod(0o755)
    return Path(path).absolute()


def compiler_of(*options):
    done = iree_ci("run", suite(RIGHT | {"skip": {"reason": "only to identify"}}), *options)
    return done.results["run"]["toolchain"]["compiler_sha256"]


@pytest.mark.parametrize(
    ("shell", "wrapper"),
    [
        ("/bin/sh", 'exec {folder}/inner "$@"'),
        ("/bin/sh", 'exec "$(dirname "$0")/../../inner" "$@"'),
        ("/bin/sh", ". {folder}/inner"),
        ("/bin/bash", 'for name in inner; do cd {folder}; "$PWD/$name" "$@"; done'),
    ],
)
def test_a_script_behind_a_wrapper_counts(tmp_path, shell, wrapper):
    tools = build_tree("tree", iree_compile=None)
    script(tools / "tools/iree-compile", wrapper.format(folder=tmp_path), shell)
    found = []
    for flag in ("", "", "--iree-opt-level=O1"):
        script("inner", f'exec {real_tool("iree-compile")} {flag} "$@"', shell)
        found.append(compiler_of("--toolchain", tools))
    assert found[0] == found[1] != found[2]


def test_a_library_that_the_path_chooses_counts(tmp_path):
    loaded = Path("/proc/self/maps").read_text().split()
    library = shutil.copy(next(word for word in loaded if word.endswith("/libm.so.6")), tmp_path)
    given = ("--env", f"LD_LIBRARY_PATH={tmp_path}")
    before = compiler_of(*given)
    with Path(library).open("ab") as stream:
        stream.write(b"rebuilt")
    assert len({compiler_of(), before, compiler_of(*given)}) == 3


def test_a_library_that_keeps_the_compiler_from_starting_counts(tmp_path, monkeypatch):
    command = ("run", suite(RIGHT))
    assert iree_ci(*command).code == 0
    write("lib/libIREECompiler.so", "broken")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    assert iree_ci(*command).case["outcome"] == "error"


def test_a_driver_that_a_variable_chooses_counts_by_its_content(tmp_path):
    path, found = suite(RIGHT | {"env": {"LD_LIBRARY_PATH": str(tmp_path / "lib")}}), set()
    for content in ("old", "new"):
        write("lib/libamdhip64.so.7", content)
        found.add(iree_ci("run", path).case["fingerprint"])
    assert len(found) == 2


@pytest.mark.slow
def test_the_names_of_the_files_in_a_flags_folder_count(tmp_path):
    flag = f"--iree-hal-executable-object-search-path={tmp_path}/objects"
    command = ("run", suite(RIGHT | {"flags": [flag]}), "--compile-only")
    kernel = write("objects/a.o", "code")
    assert [iree_ci(*command).case["cached"] for _ in "12"] == [False, True]
    kernel.rename("objects/b.o")
    assert not iree_ci(*command).case["cached"]


@pytest.mark.slow
def test_a_compiler_that_cannot_be_seen_is_never_reused():
    hidden = os.fsencode(real_tool("iree-compile")).hex()
    start = f"import os, sys; p = bytes.fromhex('{hidden}'); os.execve(p, [p, *sys.argv[1:]], {{}})"
    tools = build_tree("tree", iree_compile=None)
    script(tools / "tools/iree-compile", start, f"{sys.executable} -S")
    command = ("run", suite(RIGHT), "--toolchain", tools, "--compile-only")
    runs = [iree_ci(*command), iree_ci(*command, "--resume")]
    assert [done.case["cached"] for done in runs] == [False, False]
    assert "nothing is reused" in runs[0].stderr and "nothing to resume" in runs[1].stderr


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["double.mlir", "tree/tools/iree-compile"])
def test_what_changes_during_a_compile_is_not_cached_even_if_it_is_put_back(tmp_path, victim):
    write("square.mlir", SQUARE)
    once = f"""if rm {tmp_path}/armed; then shift; cp -p {tmp_path}/{victim} copy; touch copy
    mv copy {tmp_path}/{victim}; set -- {tmp_path}/square.mlir "$@"; fi"""
    command = ("run", suite(RIGHT), "--toolchain", build_tree("tree", iree_compile=on_models(once)))
    write("armed", "")
    done = iree_ci(*command)
    assert done.code == 4 and f"{victim} changed during this run" in done.case["reason"]
    assert iree_ci(*command).case["outcome"] == "pass"


def test_a_reference_is_not_kept_for_an_input_that_changed_under_it(tmp_path):
    np.save("x.npy", np.ones(4, "float32"))
    np.save("other.npy", np.zeros(4, "float32"))
    swap = f'case "$*" in *x.npy*) mv {tmp_path}/other.npy {tmp_path}/x.npy ;; esac; {REAL}'
    path = suite({"source": "double.mlir", "inputs": ["@x.npy"], "reference": "cpu"})
    command = ("run", path, "--toolchain", build_tree("tree", iree_run_module=swap))
    assert iree_ci(*command).case["outcome"] == "error"
    np.save("x.npy", np.ones(4, "float32"))
    assert iree_ci(*command).case["outcome"] == "pass"


@pytest.mark.slow
def test_a_file_named_inside_a_flag_counts_and_is_replayed():
    interpret = "iree-preprocessing-transform-interpreter{transform-spec-path=my/pre.mlir}"
    flag = f"--iree-preprocessing-pass-pipeline=builtin.module({interpret})"
    path = suite(WRONG | {"flags": [flag]})
    write("my/pre.mlir", DOES_NOTHING)
    assert iree_ci("run", path, "--out", "first").case["stage"] == "compare"
    write("my/pre.mlir", "garbage")
    assert iree_ci("run", path).case["stage"] == "compile"
    again = iree_ci("repro", "first", "--out", "again")
    assert again.case["stage"] == "compare" and "pre.mlir has changed" in again.text


def test_the_files_that_flags_lead_to(tmp_path):
    one, two, log = (write(name, "") for name in ("one.bc", "a b/two.mlir", "log.txt"))
    more = write("more.txt", f"--link={one}\n")
    assert named_by_flags([f"--link=/absent.bc,{one}"]) == [one]
    assert named_by_flags([f"@{more}"]) == [more, one]
    assert named_by_flags([f'--passes=p{{spec="{two}" dump-to={log}}}']) == [two]
    assert anchored("--passes=p{spec=two.mlir}", two.parent) == f'--passes=p{{spec="{two}"}}'


@pytest.mark.slow
def test_an_object_that_the_source_names_counts(tmp_path):
    path = suite(RIGHT)
    write("double.mlir", f'{DOUBLE}// #hal.executable.object<{{path = "{tmp_path}/kernel.o"}}>')
    for text, cached in (("old", False), ("old", True), ("new", False)):
        write("kernel.o", text)
        assert iree_ci("run", path).case["cached"] == cached


def test_resume_redoes_only_the_cases_whose_files_changed(tmp_path):
    log = f'echo "$*" >> {tmp_path}/calls; [ -s "$SETTINGS" ] && exit 1; {REAL}'
    write("mirror/m.mlir", DOUBLE)
    write("settings.txt", "")
    cases = [
        RIGHT | {"inputs": ["4xf32=1"], "expect": ["4xf32=2"]},
        RIGHT | {"source": "https://example.invalid/m.mlir"},
        RIGHT | {"env": {"SETTINGS": f"{tmp_path}/settings.txt"}},
    ]
    command = ("run", suite(*cases), "--toolchain", build_tree("tree", iree_run_module=log))
    command += ("--mirror", "https://example.invalid/=mirror")
    assert iree_ci(*command).code == 0
    write("mirror/m.mlir", SQUARE)
    write("settings.txt", "harmful")
    write("calls", "")
    assert list(iree_ci(*command, "--resume").outcomes.values()) == ["pass", "fail", "fail"]
    assert "--input=4xf32=1 --" not in Path("calls").read_text()


def test_resume_goes_by_what_a_bundle_holds():
    for case, code in ((RIGHT, 0), (RIGHT, 1)):
        path = suite(case)
        write("double.mlir", SQUARE if code else DOUBLE)
        iree_ci("bundle", path, "--out", "b.bundle")
        write("double.mlir", DOUBLE)
        assert iree_ci("run", "--bundle", "b.bundle", "--resume").code == code


@pytest.mark.slow
def test_resume_and_repro_see_the_external_data_of_an_onnx_model():
    weight = numpy_helper.from_array(np.ones(4, "float32"), "w")
    nodes = [helper.make_node("Constant", [], ["w"], value=weight)]
    options = {"location": "model.data", "size_threshold": 0, "convert_attribute": True}
    nodes.append(helper.make_node("Add", ["x", "w"], ["y"]))
    save_model(nodes, save_as_external_data=True, **options)
    path = suite({"source": "model.onnx", "inputs": ["4xf32=1"], "expect": ["4xf32=2"]})
    assert iree_ci("run", path, "--out", "out").code == 0
    Path("model.data").write_bytes(bytes(16))
    assert "model.data has changed" in iree_ci("repro", "out", "demo/c0").text
    assert iree_ci("run", path, "--out", "out", "--resume").code == 1


def test_skip_unchanged_sees_an_edited_wrapper():
    wrapper = script("wrap", 'exec "$@"')
    command = ("run", suite(RIGHT), "--run-wrapper", wrapper)
    iree_ci(*command, "--out", "base")
    command += ("--baseline", "base", "--skip-unchanged")
    assert iree_ci(*command).case["outcome"] == "skip"
    script("wrap", 'HSA_XNACK=1 exec "$@"')
    assert iree_ci(*command).case["outcome"] == "pass"


@pytest.mark.slow
def test_skip_unchanged_holds_an_accepted_improvement_and_still_saves_outputs():
    path, source = suite(RIGHT), Path("double.mlir")
    more = "%b = util.optimization_barrier %y : tensor<4xf32>\n%z = math.absf %b : tensor<4xf32>"
    slower = DOUBLE.replace("return %y", f"{more}\nreturn %z")
    source.write_text(slower)
    iree_ci("run", path, "--out", "base")
    command = ("run", path, "--baseline", "base", "--skip-unchanged")
    skipped = iree_ci(*command).case
    assert (skipped["outcome"], skipped["metrics"]["max_error"]) == ("skip", 0)
    assert iree_ci(*command, "--save-outputs", "saved").case["outputs"]
    source.write_text(DOUBLE)
    iree_ci(*command)
    assert iree_ci("accept", "iree-ci-results").code == 0
    source.write_text(slower)
    assert "from its accepted level" in iree_ci(*command).case["reason"]


def test_a_new_field_counts_once_it_is_set():
    later = msgspec.defstruct("Later", [("novelty", int, 0)], bases=(Case,), frozen=True)
    modules = (Module(LocalFile("/m.mlir")),)
    cases = (Case("a", modules), later("b", modules), later("a", modules, novelty=1))
    with open_config(RunOptions(sku="cpu")) as config:
        old, unset, new = (demands(plan_case(case, config), Built(()), {}) for case in cases)
    assert old == unset != new
