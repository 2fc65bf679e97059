# shellcheck shell=bash
# Splits $SUITES and $ARGS into the array `words`. xargs reads quotes, and expands and runs nothing.
listing=$(printf '%s\n' "${SUITES:-}" "${ARGS:-}" | tr -d '\r' | xargs -r printf '%s\n') || {
  echo "error: the suites or args input has an unclosed quote. Close it." >&2
  exit 2
}
words=()
[ -z "$listing" ] || mapfile -t words <<< "$listing"
