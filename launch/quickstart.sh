#!/usr/bin/env bash
# Installs scirl if needed, then trains a small model on the CPU. Arguments go to `scirl train quickstart`.
set -euo pipefail
root=$(dirname "$0")/..
bash "$root/launch/setup.sh"
exec "$root/.venv/bin/scirl" train quickstart "$@"
