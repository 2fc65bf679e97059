"""A runner's tool cache, with this Python laid out and linked as GitHub's builds are."""

import platform
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support.cli import write

PROJECT = Path(__file__).parents[2]
# In place of ensurepip: a new environment borrows the packages in `lent`.
_ENSUREPIP = """
    import sysconfig
    with open(sysconfig.get_path("purelib") + "/lent.pth", "w") as paths:
        paths.write({lent!r})
"""
# There is no network in act's namespace, and the real pip would cost each job seconds. The command
# that this installs does not pause between writes to GitHub, which test_comment.py checks.
_PIP = """
    import os, sys
    assert os.path.isfile(sys.argv[-1].partition("[")[0] + "/pyproject.toml")
    command = os.path.join(sys.prefix, "bin/iree-ci")
    with open(command, "w") as script:
        script.write(f"#!{sys.executable}\\n")
        script.write("from ci_tools.toolchain.github_api import client\\nclient.WRITE_GAP_SECONDS = 0\\n")
        script.write("from ci_tools.cli.main import main\\nmain()\\n")
    os.chmod(command, 0o755)
"""


def why_unavailable():
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        return "this Python has no shared library, as GitHub's have"
    return None if shutil.which("patchelf") else "patchelf is not installed; .ci/run installs it"


def add_python(tool_cache, *, first=(), real_pip=False):
    """Returns its path. It starts only if LD_LIBRARY_PATH names its lib folder.

    Environments made with it see the folders in `first`, and then the tests' own packages.
    """
    version = platform.python_version()
    prefix = Path(tool_cache, "Python", version, "x64")
    python, stdlib = prefix / "bin/python", Path(sysconfig.get_path("stdlib"))
    (own := prefix / "lib" / stdlib.name).mkdir(parents=True)
    write(f"{prefix}.complete", "")
    for entry in stdlib.iterdir():
        if entry.name not in ("ensurepip", "site-packages"):
            (own / entry.name).symlink_to(entry)
    lent = [*map(str, first), *site.getsitepackages()]
    if not real_pip:
        lent = [str(write(prefix / "quick/pip.py", _PIP).parent), str(PROJECT), *lent]
    write(own / "ensurepip.py", _ENSUREPIP.format(lent="\n".join(lent)))
    python.parent.mkdir()
    shutil.copy(Path(sys.executable).resolve(), python)
    # Renamed, or a library of the system's with that name would hide the fault.
    library = sysconfig.get_config_var("INSTSONAME")
    renamed = library.replace(".so", "-hosted.so")
    (prefix / "lib" / renamed).symlink_to(Path(sys.base_prefix, "lib", library))
    rpath = f"/opt/hostedtoolcache/Python/{version}/x64/lib"
    for change in (["--set-rpath", rpath], ["--replace-needed", library, renamed]):
        subprocess.run(["patchelf", *change, python], check=True)
    return python
