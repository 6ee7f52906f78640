"""`scirl score`."""

from pathlib import Path
from typing import Annotated

import typer

from scirl.cli.signals import run_until_signal


def score(
    task: Annotated[Path, typer.Argument(metavar="TASK", help="A task folder, or a file of tasks.")],
    answers: Annotated[list[str], typer.Argument(metavar="ANSWER...", help="Python files, or SBML for reactions.")],
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: the last column.")] = None,
    task_id: Annotated[str | None, typer.Option("--id", help="Which task, where TASK holds several.")] = None,
    protocol: Annotated[str, typer.Option(metavar="P", help="robust, or paper for the published scoring.")] = "robust",
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of the environment. Repeatable.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="The limit of each run of an answer.")] = 30,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Run answers even where they cannot be confined.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line per answer.")] = False,
) -> None:
    """Score answers with the training reward. A bad answer gets reward 0 and an error; the exit status stays 0."""
    from scirl.evaluation import scoring

    chosen = scoring.pick_task(task, target, task_id)
    options = scoring.parse_options([f"protocol={protocol}", *(option or ())])

    async def print_scores() -> None:
        async for name, result in scoring.score_files(chosen, answers, options, seconds, allow_unconfined):
            print(scoring.as_json(name, result) if as_json else scoring.as_text(name, result), flush=True)

    run_until_signal(print_scores())
