#!/usr/bin/env bash
# Installs scirl if needed, then runs the tests. Arguments go to pytest: -m "not slow" leaves out the training runs.
set -euo pipefail
cd "$(dirname "$0")/.."
bash launch/setup.sh
[[ $# -gt 0 ]] && exec .venv/bin/python -m pytest "$@"
# Each training run needs the machine to itself.
.venv/bin/python -m pytest -m "not slow" --numprocesses 2 --dist loadfile --durations=10
exec .venv/bin/python -m pytest -m slow --durations=10
