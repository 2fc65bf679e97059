"""Models with a known fault, and ways to plant one. Triage is never told which was used."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.cli import write
from tests.support.toolchains import build_tree, real_tool

CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
_MIXER = np.array([[0.8, -0.6], [0.6, 0.8]], "float32")
_ROW = "tensor<1x2xf32>"
_LAYER = f"""\
  %m{{n}} = linalg.matmul ins({{x}}, %w : {_ROW}, tensor<2x2xf32>) outs(%zero : {_ROW}) -> {_ROW}
  %h{{n}} = arith.addf %m{{n}}, %bias : {_ROW}
"""
# The joined halves come out swapped from releases before 3.5.0.
_JOIN = f"""\
  %a = tensor.extract_slice {{x}}[0, 1] [1, 1] [1, 1] : {_ROW} to tensor<1x1xf32>
  %b = arith.mulf %a, %a : tensor<1x1xf32>
  %c = arith.addf %a, %b : tensor<1x1xf32>
  %r = tensor.concat dim(1) %c, %b : (tensor<1x1xf32>, tensor<1x1xf32>) -> {_ROW}
"""


def buried_concat(folder, before, after):
    """A suite whose case `buried/net` has a dispatch for each layer, around the join."""
    body, name, value = "", "%x", np.array([[1, 3]], "float32")
    for n in range(before + after):
        if n == before:
            body, name, a = body + _JOIN.format(x=name), "%r", value[0, 1]
            value = np.array([[a + a * a, a * a]])
        body, name, value = body + _LAYER.format(n=n, x=name), f"%h{n}", value @ _MIXER + 0.25
    write(
        Path(folder, "net.mlir"),
        f"func.func @main(%x: {_ROW}) -> {_ROW} {{\n"
        f"  %w = arith.constant dense<[[0.8, -0.6], [0.6, 0.8]]> : tensor<2x2xf32>\n"
        f"  %zero = arith.constant dense<0.0> : {_ROW}\n"
        f"  %bias = arith.constant dense<0.25> : {_ROW}\n"
        f"{body}  return {name} : {_ROW}\n}}\n",
    )
    expected = f"1x2xf32={value[0, 0]} {value[0, 1]}"
    case = f'{{id: net, source: net.mlir, inputs: ["1x2xf32=1 3"], expect: ["{expected}"]}}'
    return write(Path(folder, "buried.yaml"), f"name: buried\ncases:\n  - {case}\n")


# Stops after the executables are formed, corrupts those that match, and carries on.
_CORRUPTING_COMPILER = """
import re, subprocess, sys
real, where, old, new, source, *flags = sys.argv[1:]
if not source.endswith(".mlir") or any(flag.startswith("--compile-to") for flag in flags):
    sys.exit(subprocess.call([real, source, *flags]))
first = [real, source, *flags[: flags.index("-o")], "--compile-to=executable-sources"]
made = subprocess.run(first, stdout=subprocess.PIPE, text=True)
if made.returncode:
    sys.exit(made.returncode)
parts = re.split(r"(?m)^(?=  (?:hal.executable|util.func) )", made.stdout)
hit = lambda part: part.startswith("  hal.executable") and re.search(where, part)
text = "".join(re.sub(old, new, part, count=1) if hit(part) else part for part in parts)
rest = [flag for flag in flags if not flag.startswith("--compile-from")]
last = [real, "-", *rest, "--compile-from=executable-sources"]
sys.exit(subprocess.run(last, input=text, text=True).returncode)
"""


def corrupting_toolchain(folder, where, old, new):
    """A compiler that rewrites `old` to `new` in each executable that matches `where`."""
    script = write(Path(folder, "corrupt.py"), _CORRUPTING_COMPILER)
    python, edit = shlex.join([sys.executable, "-S", str(script)]), shlex.join([where, old, new])
    return build_tree(folder, iree_compile=f'exec {python} "$REAL" {edit} "$@"')


def executables_of(source, folder, flags=CPU_FLAGS):
    """The source of each executable by name, in the order of their numbers."""
    dump = Path(folder, "executables").absolute()
    command = [real_tool("iree-compile"), source, *flags, "--compile-to=executable-configurations"]
    command += [f"--iree-hal-dump-executable-sources-to={dump}", "-o", dump.with_suffix(".mlir")]
    subprocess.run(command, check=True)
    texts = [path.read_text() for path in dump.glob("*.mlir")]
    named = {re.search(r"hal\.executable (?:\w+ )?@\"?([\w$]+)", text)[1]: text for text in texts}
    return dict(sorted(named.items(), key=lambda item: int(item[0].rpartition("_")[2])))


def substitution_flag(folder, name, text):
    """The flag that puts `text` in the place of one executable."""
    return f"--iree-hal-substitute-executable-source={name}={write(Path(folder, 'bad.mlir'), text)}"


# Behaves as if one pass also rewrote `old` to `new`: in all the IR that it prints from that pass on,
# and in the module that it makes. A file says which pass: its phase and its name.
_SPOILING_COMPILER = """
import pathlib, subprocess, sys
real, plan, old, new, source, *flags = sys.argv[1:]
phase, name = pathlib.Path(plan).read_text().split()
phases = "input abi preprocessing global-optimization dispatch-creation flow".split()
options = dict(flag.partition("=")[::2] for flag in flags)
last = options.get("--compile-to")
if not source.endswith(".mlir") or "--compile-from" in options or last in phases[: phases.index(phase)]:
    sys.exit(subprocess.call([real, source, *flags]))
if last not in phases:
    first = [real, source, *flags[: flags.index("-o")], "--compile-to=flow"]
    text = subprocess.run(first, stdout=subprocess.PIPE, text=True).stdout.replace(old, new)
    sys.exit(subprocess.run([real, "-", *flags, "--compile-from=flow"], input=text, text=True).returncode)
made = subprocess.run([real, source, *flags], stderr=subprocess.PIPE, text=True)
dumps = made.stderr.split(banner := "// -----// IR Dump After")
is_outer = lambda dump: "\\n  module " not in dump
place = next((n for n, d in enumerate(dumps) if d.startswith(" " + name) and is_outer(d)), len(dumps))
sys.stderr.write(banner.join([*dumps[:place], *(dump.replace(old, new) for dump in dumps[place:])]))
if not made.returncode:
    printed = pathlib.Path(flags[flags.index("-o") + 1])
    printed.write_text(printed.read_text().replace(old, new))
sys.exit(made.returncode)
"""


def spoiling_toolchain(folder, plan, old, new):
    """A compiler with a fault in the pass that the file `plan` names, as `passes_of` lists it."""
    script = write(Path(folder, "spoil.py"), _SPOILING_COMPILER)
    python = shlex.join([sys.executable, "-S", str(script)])
    edit = shlex.join([str(Path(plan).absolute()), old, new])
    return build_tree(folder, iree_compile=f'exec {python} "$REAL" {edit} "$@"')


def passes_of(source, phases=("global-optimization", "dispatch-creation", "flow")):
    """The phase and name of each pass that first changes the program in one of these phases."""
    printing = [f"--mlir-print-ir-{how}" for how in ("after-all", "after-change", "module-scope")]
    command = [real_tool("iree-compile"), source, *CPU_FLAGS, *printing, "--mlir-disable-threading"]
    command.append("--mlir-elide-elementsattrs-if-larger=8")
    first = {}
    for phase in ("preprocessing", *phases):
        done = subprocess.run([*command, f"--compile-to={phase}"], capture_output=True, text=True)
        for dump in done.stderr.split("// -----// IR Dump After ")[1:]:
            name = dump.split()[0].rstrip(":")
            if "\n  module " not in dump and not re.search("Adaptor|FixedPoint", name):
                first.setdefault(name, phase)
    return [(phase, name) for name, phase in first.items() if phase in phases]
