#!/usr/bin/env bash
# Installs scirl for training and testing on a CPU, into .venv/. Does nothing when that is up to date.
# PYTHON names the interpreter to use.
set -euo pipefail
cd "$(dirname "$0")/.."

stamp=.venv/installed
wanted=$({ pwd; cat pyproject.toml constraints/cpu.txt; } | cksum)
[[ -f $stamp && $(<"$stamp") == "$wanted" ]] && exit 0

if [[ ! -x .venv/bin/pip ]]; then
    supported='import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])'
    python=
    for candidate in ${PYTHON:-python3.11 python3.12 python3}; do
        if "$candidate" -c "$supported" 2>/dev/null; then python=$candidate; break; fi
    done
    if [[ -z $python ]]; then
        echo "Error: training needs Python 3.11 or 3.12. Install one, or name it with PYTHON=/path/to/python." >&2
        exit 1
    fi
    "$python" -m venv .venv
fi

log=.venv/install.log
install() { .venv/bin/python -m pip install --disable-pip-version-check "$@" >>"$log" 2>&1; }
echo "Installing into .venv/, which takes a few minutes. The log is $log."
: >"$log"

# On Linux the plain torch release brings several GB of CUDA, so look for its CPU build first.
torch=$(grep '^torch==' constraints/cpu.txt)
if [[ $(uname) == Linux ]] && ! install --no-deps "$torch+cpu" &&
    ! install --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu "$torch+cpu"; then
    echo "torch's CPU build cannot be reached, so its CUDA build is used instead: a download of about 3 GB."
fi
if ! install --constraint constraints/cpu.txt --editable '.[train,dev]'; then
    tail -n 20 "$log" >&2
    echo "Error: the installation failed. See $log." >&2
    exit 1
fi
echo "$wanted" >"$stamp"
