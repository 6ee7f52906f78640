#!/usr/bin/env bash
# Resolves the GPU lock files with uv, installing nothing.
#   lock.sh check   fails unless each resolves, unchanged, from pyproject.toml on Python 3.11 and 3.12
#   lock.sh update  makes them fit pyproject.toml, keeping what pins it can; further flags, such as --upgrade, go to uv
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "Error: $*" >&2; exit 1; }
[[ ${1:-} == check || ${1:-} == update ]] || fail "use: bash constraints/lock.sh check|update"
action=$1
shift
uv=$(command -v uv || command -v .venv/bin/uv) || fail "this needs uv. Run \`pip install uv\`."

resolved=$(mktemp)
trap 'rm -f "$resolved"' EXIT
resolve() {
    cp "$lock" "$resolved" # uv prefers the pins that it finds in its output file
    "$uv" pip compile pyproject.toml --extra "$engine" --override constraints/overrides.txt --output-file "$resolved" \
        --python-platform x86_64-manylinux_2_35 --only-binary :all: --no-binary antlr4-python3-runtime \
        --no-binary pylatexenc --no-python-downloads --no-header --no-annotate --quiet --python-version "$@" ||
        fail "the $engine extra does not resolve on Python $1."
}

for engine in sglang vllm; do
    lock=constraints/$engine.txt
    if [[ $action == update ]]; then
        resolve 3.11 "$@"
        echo "# Every package of \`bash launch/setup.sh $engine\`. Written by constraints/lock.sh." | cat - "$resolved" >"$lock"
    fi
    for python in 3.11 3.12; do
        resolve "$python"
        grep -v '^#' "$lock" | diff - "$resolved" ||
            fail "$lock does not fit pyproject.toml on Python $python. Run: bash constraints/lock.sh update"
    done
    echo "$lock resolves: $(wc -l <"$resolved") packages."
done
