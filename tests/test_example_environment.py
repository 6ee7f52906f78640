"""The example package, installed by pip and trained on as docs/new-environment.md says."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from scirl.training.run_folder import RunFolder, read_episodes
from support import SCIRL, long_test

EXAMPLE = Path(__file__).parents[1] / "examples" / "titration"
OFFLINE = ("--isolated", "--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir")


def test_the_example_is_under_100_lines():
    files = [*EXAMPLE.glob("*.py"), EXAMPLE / "pyproject.toml"]
    assert sum(len(file.read_text().splitlines()) for file in files) < 100


@long_test
@pytest.mark.slow
def test_the_installed_example_trains_beside_equations(tmp_path):
    def run(*command):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=1200)
        assert result.returncode == 0, result.stdout + result.stderr

    source = shutil.copytree(EXAMPLE, tmp_path / "source")  # building writes beside the source
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "installed", source)
    run(sys.executable, "-m", "scirl_titration", "titration.parquet", "48", "0")
    run(sys.executable, "-m", "scirl_titration", "held-out.parquet", "8", "1")
    easy = ("--count", "16", "--rows", "50", "--difficulty", "easy", "--workers", "1")
    run(SCIRL, "data", "generate", "equations", *easy, "--out", "equations.parquet")
    run(
        *(SCIRL, "train", "smoke", "--out", "run", "trainer.total_training_steps=2"),
        "data.train_files=[titration.parquet,equations.parquet]",
        "data.val_files=held-out.parquet",
        "mixture={titration: 1, equations: 1}",
    )

    folder = RunFolder(tmp_path / "run")
    rows = [row for row in folder.read_metrics() if row["step"] > 0]
    assert [row["step"] for row in rows] == [1, 2]
    for row in rows:
        episodes = read_episodes(folder.episode_file("train", row["step"]))
        assert Counter(episode.environment for episode in episodes) == {"titration": 16, "equations": 16}
        assert not any(episode.lost for episode in episodes)
        assert any(m["role"] == "tool" and m["content"].startswith("pH ") for one in episodes for m in one.messages)
        assert row["train/titration/reward"] > 0
        assert row["train/titration/score/error_ml"] > 0
    assert any(row["train/titration/tied_group_rate"] < 1 and row["actor/grad_norm"] > 0 for row in rows)
    assert "held_out/titration/reward" in rows[-1]
    assert list(folder.export.glob("*.safetensors"))
