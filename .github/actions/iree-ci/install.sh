#!/usr/bin/env bash
# Installs iree-ci from the checkout that holds this action, into an environment of its own.
set -euo pipefail

project=$(cd "$GITHUB_ACTION_PATH/../../.." && pwd)
home=$(mktemp -d "$RUNNER_TEMP/iree-ci.XXXXXX")
python=${PYTHON:-python3}

# GitHub's Pythons look for their library in /opt/hostedtoolcache. The tool cache of a self-hosted
# runner or a container is elsewhere, and there they find none, or the system's.
find_library=""
library=$(dirname "$(dirname "$python")")/lib
if [[ $python == /* && $python != /opt/hostedtoolcache/* && -n $(compgen -G "$library/libpython3*") ]]; then
  # shellcheck disable=SC2016 # it is expanded when iree-ci starts
  printf -v find_library 'export LD_LIBRARY_PATH=%q${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}' "$library"
  eval "$find_library"
fi

# Isolated, so that no file in the workspace can stand in for one of Python's modules.
"$python" -I -m venv "$home/venv"
"$home/venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
  "$project${EXTRAS:+[$EXTRAS]}"

# Only this one command goes on the PATH: the job keeps its own Python, libraries and IREE.
mkdir "$home/bin"
printf '#!/usr/bin/env bash\n%s\nexec %q "$@"\n' "$find_library" "$home/venv/bin/iree-ci" \
  > "$home/bin/iree-ci"
chmod +x "$home/bin/iree-ci"
echo "$home/bin" >> "$GITHUB_PATH"

# What is worth keeping in GitHub's cache. Forks can read that, so weights stay out of it.
entries=${IREE_CI_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/iree-ci}/v1/entries
kinds=(modules proofs references toolchains)
[ "${IREE_CI_UPLOAD_WEIGHTS:-}" != true ] || kinds+=(downloads imports exports weighted)
printf '%s\n' "cache-paths<<END" "${kinds[@]/#/"$entries"/}" END >> "$GITHUB_OUTPUT"
