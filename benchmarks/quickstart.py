"""Runs the quickstart once per seed, and reports its time, peak memory and held-out reward.

    .venv/bin/python benchmarks/quickstart.py --out runs/seeds --seeds 0 1 2 --plot docs/quickstart.png

The baseline of each seed is its own warm-started model. A seed that has been measured is not run again.
"""

import argparse
import contextlib
import json
import subprocess
import time
from pathlib import Path

import psutil

from scirl.training.run_folder import RunFolder

QUICKSTART = Path(__file__).parents[1] / "launch" / "quickstart.sh"
ENVIRONMENTS = ("equations", "reactions")
SAMPLE_SECONDS = 5


def tree_memory(root: psutil.Process) -> int:
    """Proportional set size, which counts a shared page once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(command: list[str]) -> dict[str, float]:
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, tree_memory(root))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
    if process.returncode:
        raise SystemExit(process.returncode)
    return {"minutes": (time.monotonic() - started) / 60, "gib": peak / 2**30}


def series(run: RunFolder, key: str) -> tuple[list[int], list[float]]:
    rows = [row for row in run.read_metrics() if key in row]
    return [row["step"] for row in rows], [row[key] for row in rows]


def plot(runs: dict[int, RunFolder], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ENVIRONMENTS, strict=True):
        for number, (seed, run) in enumerate(runs.items()):
            axes.plot(*series(run, f"train/{name}/reward"), color=f"C{number}", linewidth=0.8, alpha=0.35)
            axes.plot(*series(run, f"held_out/{name}/reward"), color=f"C{number}", marker="o", label=f"seed {seed}")
        axes.set(title=f"{name}: held out, and training batches (faint)", xlabel="GRPO step", ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("mean reward")
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    runs = {seed: RunFolder(options.out / f"seed{seed}") for seed in options.seeds}
    table = ["| Seed | Equations | Reactions | Both | Rise | Ratio | Minutes | Peak GiB |", "|---" * 8 + "|"]
    for seed, run in runs.items():
        record = options.out / f"seed{seed}.json"
        if not record.exists():
            if run.root.exists():
                raise SystemExit(f"{run.root} is half a measurement. Remove it.")
            record.write_text(json.dumps(measure(["bash", str(QUICKSTART), f"seed={seed}", "--out", str(run.root)])))
        cost, summary = json.loads(record.read_text()), json.loads(run.summary.read_text())
        before, after = summary["reward_before"], summary["reward_after"]
        parts = [*(summary["environments"][name] for name in ENVIRONMENTS), summary]
        rewards = " | ".join(f"{part['reward_before']:.3f} to {part['reward_after']:.3f}" for part in parts)
        table.append(
            f"| {seed} | {rewards} | {after - before:+.3f} | {after / before:.1f} "
            f"| {cost['minutes']:.1f} | {cost['gib']:.1f} |"
        )
    print("\n".join(table))
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
