"""`scirl eval`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from scirl.cli.report import closing_report, report
from scirl.cli.signals import run_until_signal
from scirl.errors import ScirlError
from scirl.report.options import Options

__all__ = ["ListFlagsCommand", "evaluate", "report"]

_LISTS = ("--sandbox-urls", "--source")
_PUBLISHED_TURNS = 100
_LOG_SECONDS = 30


class ListFlagsCommand(TyperCommand):
    """SR-Scientist's scripts give several values after one flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        flag = None
        for argument in args:
            if argument.startswith("-"):
                flag = argument if argument in _LISTS else None
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def _assignments(help_text: str) -> Any:
    return typer.Option(metavar="KEY=VALUE", help=f"{help_text} Repeatable.")


def evaluate(
    tasks: Annotated[
        list[Path] | None, typer.Argument(metavar="TASKS...", help="Task folders, folders of them, or parquet files.")
    ] = None,
    *,
    model: Annotated[
        str,
        typer.Option("--model", "--model-name", metavar="NAME", help="A served model, a local folder, or baseline."),
    ],
    url: Annotated[
        str | None,
        typer.Option("--url", "--model-url", help="An OpenAI-compatible server. Its key is read from SCIRL_API_KEY."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="P", help="robust (the default), or paper.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="Of task folders. Default: the last.")] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Only these subsets or disciplines.")
    ] = None,
    first: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N of each TASKS.")] = None,
    repeats: Annotated[int, typer.Option(help="Independent runs of each task.")] = 1,
    seed: Annotated[int, typer.Option(help="Of sampling, noise and the baseline.")] = 0,
    noise: Annotated[float, typer.Option(help="On training targets and measurements, as a share.")] = 0,
    temperature: float = 0.7,
    top_p: float = 1.0,
    sampling: Annotated[list[str] | None, _assignments("Another field of each request, such as top_k=20.")] = None,
    tool_calls: Annotated[
        str, typer.Option(metavar="auto|native|text", help="text describes the tools in the prompt.")
    ] = "auto",
    limit: Annotated[list[str] | None, _assignments("A limit of each episode, such as turn_tokens=4096.")] = None,
    max_turns: Annotated[
        int | None, typer.Option("--max-turns", "--max-assistant-turns", help="The same as --limit turns=N.")
    ] = None,
    option: Annotated[list[str] | None, _assignments("An option of the environment.")] = None,
    iterations: Annotated[
        int, typer.Option("--iterations", "--num-turns", help="Episodes of the search for each equation, at most.")
    ] = 1,
    buffer: Annotated[str, typer.Option(metavar="top|random|none", help="Which earlier equations to show.")] = "top",
    top_k: Annotated[int, typer.Option(help="How many earlier equations to show.")] = 3,
    goal: Annotated[
        float | None, typer.Option("--goal", "--mape-threshold", help="The first MAPE to ask for. Default: 0.001.")
    ] = None,
    no_analyzer: Annotated[bool, typer.Option("--no-analyzer", help="Take away the data_analyzer tool.")] = False,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Episodes at once. Default: 32 for a server.")
    ] = None,
    token_budget: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Start no episode once the run has used N tokens.")
    ] = None,
    request_seconds: Annotated[float, typer.Option(min=0.1, max=86400, help="The limit of one request.")] = 900,
    outage_seconds: Annotated[
        float, typer.Option(min=0, max=86400, help="How long to retry a server that is busy or away.")
    ] = 300,
    sandbox_urls: Annotated[
        list[str] | None, typer.Option(metavar="URL...", help="/run_code servers. Default: scirl starts its own.")
    ] = None,
    memory_mb: Annotated[int, typer.Option(help="Of each call in the sandbox.")] = 1024,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Accept a sandbox that can read the tasks.")
    ] = False,
    parquet_file_path: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TASKS, with SR-Scientist's defaults: paper, and 100 turns.")
    ] = None,
    output_json_path: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Also write SR-Scientist's results file.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option("--api_key", "--api-key", help="Prefer SCIRL_API_KEY: other users can see flags.")
    ] = None,
) -> None:
    """Evaluate a model on equation or reaction tasks. The same command again resumes."""
    from scirl.evaluation.runner import Evaluation
    from scirl.evaluation.scoring import parse_options
    from scirl.evaluation.settings import Experiment, Resources
    from scirl.evaluation.tables import summary_text
    from scirl.evaluation.tasks import load_entries
    from scirl.report.sources import FolderWithSources, Sources

    started = time.monotonic()
    paths = [*(tasks or ()), *filter(None, [parquet_file_path])]
    if not paths:
        raise ScirlError("Name the tasks, before any --source or --sandbox-urls: scirl eval TASKS... --model NAME")
    if out is None and output_json_path is None:
        raise ScirlError("Name the run folder with --out RUN.")
    limits, extra = parse_options(limit or ()), parse_options(sampling or ())
    if max_turns is not None:
        limits["turns"] = max_turns
    elif parquet_file_path:
        limits.setdefault("turns", _PUBLISHED_TURNS)
    named = {name: extra.pop(name) for name in ("temperature", "top_p", "seeded") if name in extra}
    search = {"iterations": iterations, "buffer": buffer, "top_k": top_k, "goal": goal, "analyzer": not no_analyzer}
    experiment = Experiment.of(
        {
            "model": model,
            "protocol": protocol or ("paper" if parquet_file_path or output_json_path else "robust"),
            "sampling": {"temperature": temperature, "top_p": top_p, **named, "extra": extra},
            "tool_calls": tool_calls,
            "seed": seed,
            "repeats": repeats,
            "noise": noise,
            "search": search,
            "limits": limits,
            "options": parse_options(option or ()),
            "memory_mb": memory_mb,
        }
    )
    resources = Resources(
        url=url,
        api_key=api_key,
        sandbox_urls=tuple(sandbox_urls or ()),
        allow_unconfined=allow_unconfined,
        concurrency=concurrency,
        token_budget=token_budget,
        request_seconds=request_seconds,
        outage_seconds=outage_seconds,
    )
    results_json = output_json_path and output_json_path.expanduser()
    sources = Sources(paths=paths, target=target, subsets=source or [], first=first)
    folder = FolderWithSources(out or f"{str(results_json).removesuffix('.json')}.run", sources)
    entries = load_entries(paths, target, source or (), first)
    evaluation = Evaluation(entries, paths, experiment, resources, folder, results_json)
    with _progress() as progress:
        progress.note(f"Run folder: {folder.root}")
        outcome = run_until_signal(evaluation.run(progress), "Run the same command to resume.")
    print(f"\n{summary_text(outcome.summary)}", flush=True)
    sandbox = Options(sandbox_urls=resources.sandbox_urls, memory_mb=memory_mb, allow_unconfined=allow_unconfined)
    closing_report(folder.root, time.monotonic() - started, sandbox)
    if outcome.shortfall:
        raise ScirlError(outcome.shortfall)


def _progress() -> Any:
    from scirl.cli.progress import TerminalProgress

    class LoggedProgress(TerminalProgress):
        """A log file has no bar, so it gets a line now and then."""

        def begin(self, activity: str, total: int | None = None, done: int = 0) -> None:
            super().begin(activity, total, done)
            self._done, self._next_line = done, time.monotonic()

        def advance(self, detail: str = "") -> None:
            self._done += 1
            if time.monotonic() >= self._next_line:
                self._next_line = time.monotonic() + _LOG_SECONDS
                self.note(f"{self._done:,} of {self._total:,} episodes, {detail}")

    return TerminalProgress() if sys.stdout.isatty() else LoggedProgress()
