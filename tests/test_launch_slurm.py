"""launch/train_qwen3_30b.sh from submission to export, on a real Slurm of two nodes."""

import asyncio
import itertools
import json
import os

import pytest
from transformers import AutoModelForCausalLM

from launch_support import command_line
from local_slurm import needs_slurm, wait_for
from scirl.training.settings import NewModel
from scirl.training.supervision import TrainerChannel
from scirl.verl.new_model import build_model
from support import health

pytestmark = [pytest.mark.slow, needs_slurm]

STEPS = 4
SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
TINY = f"""
smoke trainer.nnodes=2 cluster.cpus_per_node=7 sandbox.workers=1 warm_start.transcripts=0
generated_tasks.environments=[equations] generated_tasks.train=8 generated_tasks.held_out=2
data.train_batch_size=2 actor_rollout_ref.rollout.n=2 limits.turn_tokens=4 data.max_prompt_length=1536
actor_rollout_ref.actor.ppo_max_token_len_per_gpu=2048 actor_rollout_ref.actor.use_kl_loss=false
actor_rollout_ref.actor.entropy_coeff=1 actor_rollout_ref.actor.optim.lr=0.01
trainer.total_training_steps={STEPS} trainer.save_freq=100 trainer.test_freq=-1 trainer.val_before_train=false
""".split()  # a random model earns nothing, so the entropy term is what changes its weights


def node_of(process):
    """Ray's workers overwrite their environment with their title."""
    raylet = next(parent for parent in process.parents() if parent.name() == "raylet")
    return raylet.environ()["SLURMD_NODENAME"]


def test_a_job_trains_on_two_nodes_saves_when_signalled_is_requeued_and_exports(slurm, launch, tmp_path):
    run, model = launch.run, tmp_path / "model"
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    build_model(NewModel(vocab_size=300, config={"model_type": "qwen3", **SHAPE, **heads}), [], 0, model)

    job = launch.submit(*TINY, f"actor_rollout_ref.model.path={model}")

    launch.until("GRPO...")
    folders, invitation = launch.scratch_folders(), run.root / ".launch" / "invitation.json"
    assert [path.stat().st_mode & 0o077 for path in (*folders, invitation)] == [0, 0, 0]
    secrets = [json.loads(invitation.read_text())[name] for name in ("ray_token", "sandbox_token")]
    raylets = launch.processes("--raylet_socket_name")
    assert [",CPU,7," in command_line(raylet) for raylet in raylets] == [True, True]  # of a node's 16
    # A random model calls no tool, so show that its agent loop could have.
    for raylet, url in itertools.product(raylets, run.read_config().sandbox.urls):
        server = url.removesuffix("/run_code")
        assert asyncio.run(health(server, raylet.environ()["SCIRL_SANDBOX_TOKEN"]))["succeeded"] > 0
        assert "token is required" in asyncio.run(health(server))["detail"]
    wait_for(lambda: TrainerChannel(run.work).activity().unsaved or slurm.has_ended(job))  # step 1 has begun
    first_start = launch.processes()
    assert sorted(map(node_of, launch.processes("ray::WorkerDict"))) == ["n1", "n2"]
    assert not any(secret in command_line(process) for secret in secrets for process in first_start)

    slurm("scancel", "--signal=TERM", str(job))  # as pre-emption does: every process of every step
    slurm("scancel", "--signal=USR1", "--batch", str(job))  # as the time limit's warning does

    launch.until(f"Requeuing job {job}")
    saved = run.last_step()
    assert 0 < saved < STEPS
    assert not any(folder.exists() for folder in folders)
    wait_for(lambda: slurm.has_ended(job))

    assert [slurm.job(job)[name] for name in ("JobState", "ExitCode", "Restarts")] == ["COMPLETED", "0:0", "1"]
    assert f"Resuming from step {saved} of {STEPS}" in launch.output()
    assert [row["step"] for row in run.read_metrics()] == list(range(1, STEPS + 1))
    assert all(launch.output().count(f"step {step}/{STEPS}") == 1 for step in range(1, STEPS + 1))
    assert len(list(run.checkpoint(STEPS).glob("actor/model_world_size_2_rank_*.pt"))) == 2
    before, after = (AutoModelForCausalLM.from_pretrained(path).lm_head.weight.float() for path in (model, run.export))
    assert 0.005 < (after - before).abs().max() < 0.1
    assert not launch.survivors(first_start)
    kept = [path.read_bytes() for path in run.root.rglob("*") if path.is_file()]
    assert not any(os.fsencode(secret) in content for secret in secrets for content in kept)


def test_a_run_is_not_queued_twice(slurm, launch):
    held = [*TINY, "actor_rollout_ref.model.path=a/b", "cluster.prepare=false", "cluster.sbatch_options=--hold"]
    job, again = launch.submit(*held), launch.start(*held)
    assert again.wait(120) == 1
    assert f"Job {job} is already queued" in again.output()
