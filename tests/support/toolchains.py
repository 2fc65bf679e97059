"""Build trees made of the real tools, with some swapped for scripts that misbehave."""

import sys
from pathlib import Path

import pytest

from ci_tools.toolchain.locate import locate

TOOLS = ("iree-compile", "iree-opt", "iree-run-module", "iree-benchmark-module", "iree-dump-module")

unpacks_tar = pytest.mark.skipif(sys.version_info < (3, 11, 4), reason="it needs Python 3.11.4")


def real_tool(name):
    folders = locate(None, None).tool_folders
    return next(folder / name for folder in folders if (folder / name).exists())


def build_tree(folder, **scripts):
    """`iree_compile="exit 139"` replaces that tool; None leaves it out. $REAL is the real one."""
    tools = Path(folder).absolute() / "tools"
    tools.mkdir(parents=True, exist_ok=True)
    for name in TOOLS:
        path = tools / name
        path.unlink(missing_ok=True)
        key = name.replace("-", "_")
        if key not in scripts:
            path.symlink_to(real_tool(name))
        elif scripts[key] is not None:
            path.write_text(f'#!/bin/bash\nREAL="{real_tool(name)}"\n{scripts[key]}\n')
            path.chmod(0o755)
    return tools.parent


def on_models(script):
    """A compiler script that misbehaves on cases only, and answers questions about itself."""
    return f'case "$1" in model.*) {script} ;; esac\nexec "$REAL" "$@"'
