#!/usr/bin/env bash
#SBATCH --requeue
#SBATCH --open-mode=append
# Trains Qwen3-Coder-30B-A3B, or the recipe named, on one machine or a cluster. See docs/cluster.md.
#   bash launch/train_qwen3_30b.sh [RECIPE] [KEY=VALUE ...] [--out RUN] [--dry-run]
# Slurm's sizes are not set here: they follow from trainer.nnodes and trainer.n_gpus_per_node.
set -euo pipefail

if [[ -z ${SCIRL_VENV:-} ]]; then
    script=$0
    if [[ $script == */slurm_script ]]; then  # sbatch runs a copy, but remembers the original
        script=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %o | head -n 1) || true
        script=${script%%.sh *}  # some versions add the arguments
        [[ -n $script ]] || script=$SLURM_SUBMIT_DIR/launch/train_qwen3_30b.sh
    fi
    root=$(dirname -- "$script")/..
    names=(.venv-sglang .venv-vllm .venv)
    [[ " $* " != *".rollout.name=vllm "* ]] || names=(.venv-vllm "${names[@]}")
    for name in "${names[@]}"; do
        if [[ -x $root/$name/bin/python ]]; then SCIRL_VENV=$root/$name; break; fi
    done
fi
if [[ -z ${SCIRL_VENV:-} || ! -x $SCIRL_VENV/bin/python ]]; then
    echo "Error: there is no Python environment in ${SCIRL_VENV:-$root}." \
        "Install one as docs/install.md says, or name yours with SCIRL_VENV." >&2
    exit 1
fi

bin=$(CDPATH='' cd -- "$SCIRL_VENV/bin" && pwd)
export PATH=$bin:$PATH  # rollout engines compile kernels with the environment's ninja
exec "$bin/python" -P -m scirl.cli.launch --script "$0" "$@"
