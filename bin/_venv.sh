# Sourced by the scripts beside it: makes .venv with the extras in $1, unless it is up to date.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv="$root/.venv"
stamp="$venv/installed-$1"
unset PYTHONDONTWRITEBYTECODE # or every start would compile the package again
if ! cmp -s "$root/pyproject.toml" "$stamp"; then
  echo "Setting up $venv" >&2
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "iree-ci needs Python 3.11 or later. Set PYTHON to one." >&2
    exit 4
  }
  [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
  # Most modules of the dependencies are never imported, so they are not compiled ahead.
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    --editable "$root[$1]" >&2
  cp "$root/pyproject.toml" "$stamp"
fi
