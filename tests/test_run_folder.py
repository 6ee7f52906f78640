import pytest
from omegaconf import OmegaConf

from scirl.errors import ScirlError
from scirl.training.run_folder import RunFolder


def config(seed=0, lr=0.1, steps=3):
    return OmegaConf.create({"seed": seed, "optim": {"lr": lr}, "trainer": {"total_training_steps": steps}})


def claim(run, **settings):
    with run.claim(config(**settings)):
        return run.read_config()


def save_checkpoint(run, step):
    run.checkpoint(step).mkdir(parents=True)
    (run.checkpoints / "latest_checkpointed_iteration.txt").write_text(str(step))


def test_the_more_is_trained_the_less_may_change(tmp_path):
    run = RunFolder(tmp_path)
    claim(run)
    assert claim(run, seed=1).seed == 1

    run.warm_model.mkdir(parents=True)
    assert claim(run, seed=1, lr=0.2).optim.lr == 0.2
    with pytest.raises(ScirlError, match="seed=1, not 2"):
        claim(run, seed=2, lr=0.2)

    save_checkpoint(run, 1)
    assert claim(run, seed=1, lr=0.2, steps=9).trainer.total_training_steps == 9
    with pytest.raises(ScirlError, match=r"optim\.lr=0\.2, not 0\.3"):
        claim(run, seed=1, lr=0.3)
    assert run.read_config().optim.lr == 0.2


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml"])
def test_someone_elses_folder_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine: 1\n")
    with pytest.raises(ScirlError, match=r"is not a (scirl )?run"):
        claim(RunFolder(tmp_path))
    assert (tmp_path / name).read_text() == "mine: 1\n"


def test_two_commands_cannot_share_a_run(tmp_path):
    with RunFolder(tmp_path).claim(config()), pytest.raises(ScirlError, match="Another scirl"):
        claim(RunFolder(tmp_path))


def test_a_run_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("# scirl run, format_version: 2\nseed: 0\n")
    with pytest.raises(ScirlError, match="newer scirl"):
        claim(RunFolder(tmp_path))


def test_resuming_forgets_what_came_after_the_last_complete_checkpoint(tmp_path):
    run = RunFolder(tmp_path)
    save_checkpoint(run, 1)
    run.checkpoint(2).mkdir()
    run.episodes.mkdir()
    for step in range(3):
        run.add_metrics({"step": step} | ({"held_out/reward": 0.5} if step != 1 else {}))
        run.episode_file("held_out", step).touch()
        run.episode_file("train", step + 1).touch()
    with run.metrics.open("a") as file:
        file.write('{"step": 3, "half a li')

    run.rewind(run.last_step())

    assert [row["step"] for row in run.read_metrics()] == [0, 1]
    assert sorted(path.name for path in run.episodes.iterdir()) == ["held_out-000000.jsonl", "train-000001.jsonl"]
