"""Stand-ins for GitHub's own actions, which tests cannot download, and for the services they use.

Run as a script, it is the action that its argument names.
"""

import io
import json
import os
import socket
import sys
import zipfile
from pathlib import Path

# Each action's inputs, with their defaults, and its outputs.
ACTIONS = {
    "checkout": (
        {"repository": "", "ref": "", "path": "", "fetch-depth": "1", "lfs": "", "submodules": ""}
        | {"token": "", "persist-credentials": ""},
        (),
    ),
    "setup-python": ({"python-version": "", "update-environment": ""}, ("python-path",)),
    "upload-artifact": ({"name": "", "path": "", "retention-days": "", "overwrite": ""}, ()),
    "download-artifact": ({"name": "", "pattern": "", "path": ""}, ()),
    "cache/restore": (
        {"path": "", "key": "", "restore-keys": ""},
        ("cache-hit", "cache-primary-key"),
    ),
    "cache/save": ({"path": "", "key": ""}, ()),
}
# These run most often, and starting Python would cost more than what they do.
_IN_BASH = {
    "checkout": """
        unset GIT_TEST_ASSUME_DIFFERENT_OWNER  # the real one trusts the workspace, for itself alone
        mkdir -p "${GIVEN_path:=.}"
        cd "$GIVEN_path"
        git init -q --template=
        git remote add origin "$GITHUB_SERVER_URL/${GIVEN_repository:-$GITHUB_REPOSITORY}"
        [ "$GIVEN_fetch_depth" = 0 ] || depth=--depth=1
        git fetch -q --no-auto-maintenance $depth origin "${GIVEN_ref:-$GITHUB_SHA}"
        git checkout -q FETCH_HEAD
        [ "$GIVEN_lfs" != true ] || git lfs pull
        case $GIVEN_submodules in true | recursive) git submodule -q update --init ;; esac
    """,
    # Like the real one with update-environment off, it sets no LD_LIBRARY_PATH.
    "setup-python": """
        [ "$GIVEN_update_environment" = false ]
        found=("$RUNNER_TOOL_CACHE"/Python/*/x64/bin/python)
        echo "python-path=$found" >> "$GITHUB_OUTPUT"
    """,
}


def write_actions(folder):
    for name, (inputs, outputs) in ACTIONS.items():
        as_script = f"{sys.executable} -I -S {__file__} {name} {{0}}"
        step = {
            "id": "it",
            "shell": "bash" if name in _IN_BASH else as_script,
            "run": _IN_BASH.get(name, "unused"),
            "env": {_variable(key): f"${{{{ inputs.{key} }}}}" for key in inputs},
        }
        action = {
            "name": name,
            "inputs": {key: {"default": default} for key, default in inputs.items()},
            "outputs": {key: {"value": f"${{{{ steps.it.outputs.{key} }}}}"} for key in outputs},
            "runs": {"using": "composite", "steps": [step]},
        }
        (folder / name).mkdir(parents=True)
        (folder / name / "action.yml").write_text(json.dumps(action))


def _variable(key):
    return f"GIVEN_{key.replace('-', '_')}"


class Services:
    """Where those actions keep artifacts, which GitHub's API then lists, and caches."""

    def __init__(self, github):
        self.github, self.caches = github, {}

    def answer(self, method, url, headers, body):
        from fnmatch import fnmatch

        kind, name = url.path.strip("/"), headers["Name"]
        github, run = self.github, int(headers["Run"])
        if kind == "upload":
            github.artifacts = [
                it for it in github.artifacts if (it["run"], it["name"]) != (run, name)
            ]
            github.add_artifact({"id": run}, name, body)
        elif kind == "download":
            found = (
                it for it in github.artifacts if it["run"] == run and fnmatch(it["name"], name)
            )
            return 200, {it["name"]: github.blobs[it["id"]].hex() for it in found}, {}
        elif kind == "save":
            self.caches.setdefault(name, body)
        else:
            found = [key for key in self.caches if key.startswith(name)]
            return 200, {key: self.caches[key].hex() for key in found[-1:]}, {}
        return 200, {}, {}


def upload_artifact(given):
    if (path := Path(given["path"])).exists():
        root = path if path.is_dir() else path.parent
        _ask("upload", given["name"], _zipped([path], root, hidden=False))


def download_artifact(given):
    found = _ask("download", given["name"] or given["pattern"])
    assert found or given["pattern"], f"there is no artifact {given['name']}"
    for name, blob in found.items():
        _unzip(blob, Path(given["path"], name if len(found) > 1 else ""))


def cache_restore(given):
    outputs = {"cache-primary-key": given["key"]}
    for start in (given["key"], *given["restore-keys"].split()):
        for key, blob in _ask("restore", start).items():
            _unzip(blob, Path(given["path"].splitlines()[0]).parent)
            print(f"Cache restored from key: {key}")
            return outputs | {"cache-hit": json.dumps(key == given["key"])}
    return outputs


def cache_save(given):
    paths = list(map(Path, given["path"].splitlines()))
    _ask("save", given["key"], _zipped(paths, paths[0].parent, hidden=True))


def _zipped(paths, root, *, hidden):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for file in (it for path in paths for it in (path, *path.rglob("*")) if it.is_file()):
            if hidden or "/." not in f"/{file.relative_to(root)}":
                archive.write(file, file.relative_to(root))
    return buffer.getvalue()


def _unzip(blob, folder):
    zipfile.ZipFile(io.BytesIO(bytes.fromhex(blob))).extractall(folder)


def _ask(kind, name, body=b""):
    """By hand, since importing urllib would take longer than all the rest."""
    port = int(os.environ["ACTIONS_RESULTS_URL"].rpartition(":")[2])
    head = f"POST /{kind} HTTP/1.0\r\nName: {name}\r\nRun: {os.environ['GITHUB_RUN_ID']}\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])


if __name__ == "__main__":
    action = globals()[sys.argv[1].replace("-", "_").replace("/", "_")]
    results = action({key: os.environ[_variable(key)] for key in ACTIONS[sys.argv[1]][0]}) or {}
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as stream:
        stream.writelines(f"{key}={value}\n" for key, value in results.items())
