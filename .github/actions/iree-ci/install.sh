#!/usr/bin/env bash
# Installs iree-ci from the checkout that holds this action, into an environment of its own.
set -euo pipefail

project=$(cd "$GITHUB_ACTION_PATH/../../.." && pwd)
home=$(mktemp -d "$RUNNER_TEMP/iree-ci.XXXXXX")

# Isolated, so that no file in the workspace can stand in for one of Python's modules.
"$PYTHON" -I -m venv "$home/venv"
"$home/venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
  "$project${EXTRAS:+[$EXTRAS]}"

# Only this one command goes on the PATH: the job keeps its own python and its own IREE.
mkdir "$home/bin"
ln -s "$home/venv/bin/iree-ci" "$home/bin/iree-ci"
echo "$home/bin" >> "$GITHUB_PATH"
