#!/usr/bin/env bash
# Installs scirl if needed, then runs the tests. Arguments go to pytest: -m "not slow" leaves out the training runs.
set -euo pipefail
cd "$(dirname "$0")/.."
bash launch/setup.sh
exec .venv/bin/python -m pytest "$@"
