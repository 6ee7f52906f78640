"""The README.md of an export. It may be published, so it names no path."""

from importlib.metadata import version
from pathlib import Path

import yaml
from omegaconf import DictConfig

from scirl.training.export_job import ExportReport
from scirl.training.run_folder import RunFolder


def model_card(run: RunFolder, config: DictConfig, step: int, report: ExportReport, hub_base: str | None) -> str:
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    path = config.actor_rollout_ref.model.path
    origin = "a new model" if path is None else f"`{hub_base or Path(path).name}`"
    header = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["scirl", "grpo", "verl"]}
    rewards = run.held_out_rewards()
    facts = {
        "Step": step,
        "Held-out reward before GRPO": f"{rewards[0]:.3f}" if 0 in rewards else "not measured",
        "Held-out reward at this step": f"{rewards[step]:.3f}" if step in rewards else "not measured",
        "Warm start": _warm_start(config.warm_start),
        "Batch": f"{config.data.train_batch_size} tasks by {rollout.n} rollouts",
        "Turns": f"at most {rollout.multi_turn.max_assistant_turns}",
        "Learning rate": actor.optim.lr,
        "Protocol": config.protocol,
        "Seed": config.seed,
    }
    lines = [
        f"---\n{yaml.safe_dump(header | ({'base_model': hub_base} if hub_base else {}))}---\n",
        f"# {config.trainer.experiment_name}, step {step}\n",
        f"Trained from {origin} by multi-turn GRPO, with scirl {version('scirl')}, to do science through tools.",
        "It expects the prompts and tools of scirl's environments: run it with `scirl eval` or `scirl discover`.",
        *([] if path is None else ["The base model's licence applies."]),
        "\n| Training | |\n|---|---|",
        *(f"| {name} | {value} |" for name, value in facts.items()),
        "\n## Checks at export\n",
        *(f"- {line}" for line in report.checks()),
    ]
    if reason := report.why_unchanged():
        lines.append(f"- **The weights are those that GRPO started from:** {reason}.")
    return "\n".join(lines) + "\n"


def _warm_start(settings: DictConfig) -> str:
    sources = {
        f"{settings.transcripts} transcripts": settings.transcripts,
        "transcripts of an evaluation": settings.get("files"),
    }
    return ", and ".join(filter(sources.get, sources)) or "none"
