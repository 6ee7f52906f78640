"""`scirl train smoke`, through verl's SFT trainer and `main_ppo` on Ray."""

import asyncio
import itertools
import json
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest
import torch
from aiohttp import web
from transformers import AutoModelForCausalLM, AutoTokenizer

from scirl.training.run_folder import RunFolder, read_episodes
from support import SCIRL, fake_server, forward, health, served, until

pytestmark = pytest.mark.slow

PATIENCE = 900


class Command:
    """A running `scirl train smoke`, whose processes carry a mark in their environment."""

    def __init__(self, run, *overrides, **variables):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [SCIRL, "train", "smoke", *overrides, "--out", run.root],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=run.root.parent,
            env=os.environ | variables | {"SCIRL_TEST_MARK": self.mark},
        )

    def finish(self):
        try:
            self.output = self.process.communicate(timeout=PATIENCE)[0]
        finally:
            self.process.kill()
        return self.process.returncode

    def descendants_at(self, text):
        """Reads on to a line with this text."""
        assert any(text in line for line in self.process.stdout)
        return psutil.Process(self.process.pid).children(recursive=True)

    def survivors(self, known=(), wait=0):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SCIRL_TEST_MARK") == self.mark:
                    marked.append(process)
        _, alive = psutil.wait_procs([*marked, *known], timeout=wait)
        return [process for process in alive if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("training") / "my run")
    command = Command(run)
    assert command.finish() == 0, command.output
    return run, command


@pytest.fixture
def copy_of_smoke(smoke, tmp_path):
    return RunFolder(shutil.copytree(smoke[0].root, tmp_path / "moved", symlinks=True))


def training_rows(run):
    return [row for row in run.read_metrics() if row["step"] > 0]


def test_grpo_takes_real_steps_with_tools(smoke):
    run, _ = smoke
    rows = training_rows(run)
    assert [row["step"] for row in rows] == [1, 2, 3]
    assert sum(row["actor/grad_norm"] > 0 and row["critic/advantages/max"] > 0 for row in rows) >= 2
    assert rows[0]["actor/grad_norm"] > 1e-3  # from the reward alone: the KL term is 0 until the first update
    assert all(row["rollout_corr/log_ppl_abs_diff"] < 1e-3 for row in rows)
    for row in rows:
        episodes = read_episodes(run.episode_file("train", row["step"]))
        results = [m["content"] for episode in episodes for m in episode.messages if m["role"] == "tool"]
        assert any(result.startswith(("NMSE: ", "Mean error: ")) for result in results)
        assert row["critic/score/mean"] == pytest.approx(sum(episode.reward for episode in episodes) / 32, abs=1e-6)
        assert row["train/lost"] == 0
        assert 0 <= row["train/malformed_call_rate"] < 0.5
        assert 0 <= row["train/void_turn_rate"] < 0.5


def test_batches_mix_both_environments_and_reactions_are_learned_from(smoke):
    run, _ = smoke
    batches = [read_episodes(run.episode_file("train", step)) for step in (1, 2, 3)]
    assert sum({episode.environment for episode in batch} == {"equations", "reactions"} for batch in batches) >= 2
    reactions = [episode for batch in batches for episode in batch if episode.environment == "reactions"]
    groups = itertools.groupby(reactions, lambda episode: episode.group)
    assert any(len({episode.reward for episode in group}) > 1 for _, group in groups)
    assert any(message["content"] == "Submitted." for episode in reactions for message in episode.messages)
    assert {episode.environment for episode in read_episodes(run.transcripts)} == {"equations", "reactions"}


def test_the_export_loads_and_holds_the_last_step(smoke):
    run, _ = smoke
    model, report = AutoModelForCausalLM.from_pretrained(run.export, output_loading_info=True)
    assert model.config.model_type == "qwen3_moe"
    assert not any(report.values())
    tokenizer = AutoTokenizer.from_pretrained(run.export)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "é"}], add_generation_prompt=True, return_tensors="pt"
    )
    assert model.generate(**prompt, max_new_tokens=3, min_new_tokens=3).shape[1] == prompt["input_ids"].shape[1] + 3
    warm = AutoModelForCausalLM.from_pretrained(run.warm_model, dtype=model.dtype)
    assert not torch.equal(model.lm_head.weight, warm.lm_head.weight)
    assert torch.allclose(model.lm_head.weight, warm.lm_head.weight, atol=0.02)


def test_the_run_folder_has_its_summary_and_keeps_earlier_checkpoints(smoke):
    run, _ = smoke
    summary = json.loads(run.summary.read_text())
    before, after = (read_episodes(run.episode_file("held_out", step)) for step in (0, 3))
    assert summary["format_version"] == 1
    assert summary["reward_before"] == pytest.approx(sum(episode.reward for episode in before) / 8)
    assert summary["reward_after"] == pytest.approx(sum(episode.reward for episode in after) / 8)
    assert summary["metrics"]["reward"] == pytest.approx(summary["reward_after"])
    assert all((run.checkpoint(step) / "actor").is_dir() for step in (1, 2, 3))


def test_the_terminal_is_quiet_and_nothing_is_left_behind(smoke):
    run, command = smoke
    assert len(command.output.splitlines()) < 25
    assert command.output.count("  reward ") == 3
    assert "pid=" not in command.output
    assert "pid=" in (run.logs / "grpo.log").read_text()
    assert list(run.root.parent.iterdir()) == [run.root]
    assert not command.survivors()


def test_a_finished_run_is_not_trained_again(copy_of_smoke):
    metrics = copy_of_smoke.metrics.read_text()
    command = Command(copy_of_smoke)
    assert command.finish() == 0
    assert "GRPO..." not in command.output
    assert copy_of_smoke.metrics.read_text() == metrics


def test_export_writes_a_whole_folder_or_none(copy_of_smoke, tmp_path):
    def export(name):
        arguments = [SCIRL, "export", copy_of_smoke.root, "--out", tmp_path / name]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE)

    assert export("good").returncode == 0
    assert (tmp_path / "good/model.safetensors").read_bytes() == (
        copy_of_smoke.export / "model.safetensors"
    ).read_bytes()
    assert "already exists" in export("good").stderr

    next(copy_of_smoke.checkpoint(3).glob("actor/model_*.pt")).write_bytes(b"corrupt")
    failed = export("bad")
    assert failed.returncode == 1
    assert "Traceback" not in failed.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["good", "moved"]


def test_ctrl_c_during_grpo_leaves_no_process(copy_of_smoke):
    command = Command(copy_of_smoke, "trainer.total_training_steps=100")
    started = command.descendants_at("step   4/100")
    assert any("raylet" in process.name() for process in started)

    command.process.send_signal(signal.SIGINT)

    assert command.finish() == 130
    assert "Traceback" not in command.output
    assert not command.survivors(started)
    assert [row["step"] for row in training_rows(copy_of_smoke)][:4] == [1, 2, 3, 4]


async def test_kill_9_leaves_no_process(copy_of_smoke):
    command = Command(copy_of_smoke, "trainer.total_training_steps=100")
    started = command.descendants_at("GRPO...")
    async with asyncio.timeout(PATIENCE):
        while not any("raylet" in process.name() for process in started if process.is_running()):
            await asyncio.sleep(0.5)
            started = psutil.Process(command.process.pid).children(recursive=True)

    command.process.kill()

    command.finish()
    assert not command.survivors(started, wait=10)


async def test_lost_episodes_are_left_out_and_an_outage_stops_the_run(copy_of_smoke, server):
    """Through `sandbox.urls`: in step 4 the sandbox fails every call of one task, and after that every call."""
    run, doomed = copy_of_smoke, []

    async def unreliable(request):
        call = await request.json()
        if call["stdin"].startswith("[[") and not doomed:
            doomed.append(call["stdin"])
        if run.episode_file("train", 4).exists() or call["stdin"] in doomed:
            return web.Response(status=503)
        return await forward(server, call)

    async with fake_server(unreliable) as url:
        impatient = ["limits.call_seconds=3", "limits.grace_seconds=27"]
        impatient.append("groups.max_lost_share=0.1")  # a batch's reaction episodes need no sandbox, and survive
        command = Command(run, "trainer.total_training_steps=100", f"sandbox.urls=[{url}]", *impatient)
        assert await asyncio.to_thread(command.finish) == 1

    episodes, row = read_episodes(run.episode_file("train", 4)), training_rows(run)[3]
    groups = itertools.groupby(episodes, lambda episode: episode.group)
    survivors = [[episode.reward for episode in group if not episode.lost] for _, group in groups]
    trained = [reward for rewards in survivors if len(rewards) > 1 for reward in rewards]
    assert 0 < row["train/lost"] == sum(episode.lost for episode in episodes) <= 8
    assert row["train/left_out"] == 32 - len(trained)
    assert row["critic/score/mean"] == pytest.approx(sum(trained) / len(trained), abs=1e-6)
    assert "3 batches in a row lost too many episodes" in command.output
    assert "answered HTTP 503" in command.output
    assert "Traceback" not in command.output
    assert run.last_step() >= 4
    assert not command.survivors()


async def test_workers_share_a_servers_bound_and_losing_one_of_two_servers_loses_no_episode(copy_of_smoke, server):
    run, in_flight = copy_of_smoke, [0]

    async def counting(request):
        in_flight.append(in_flight[-1] + 1)
        reply = await forward(server, await request.json())
        in_flight.append(in_flight[-1] - 1)
        return reply

    async def is_midway():
        assert command.process.poll() is None, command.process.stdout.read()
        counts = await health(doomed.url)
        return counts["succeeded"] >= 10 and counts["running"]

    with served("--workers", "1") as doomed:
        async with fake_server(counting) as url:
            overrides = [
                f"sandbox.urls=[{url},{doomed.url}]",
                "sandbox.concurrency=3",
                "trainer.total_training_steps=5",
            ]
            command = Command(run, *overrides, "actor_rollout_ref.rollout.agent.num_workers=2")
            try:
                await until(is_midway, PATIENCE)
                doomed.kill()
            finally:
                status = await asyncio.to_thread(command.finish)

    assert status == 0, command.output
    assert [(row["step"], row["train/lost"]) for row in training_rows(run)[3:]] == [(4, 0), (5, 0)]
    assert max(in_flight) == 3
