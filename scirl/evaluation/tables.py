"""A summary or a comparison as plain text: the papers' tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from scirl.data_prep.notes import counted, printable
from scirl.evaluation.settings import EQUATIONS, REACTIONS
from scirl.reward_fns.regression import ACCURACY_NAMES, WORST_ERROR

_SPLITS = {"test": "in-domain", "ood": "out of domain"}
_REACTION_SETS = {
    "rpm": "RMS with modifiers",
    "rp": "RMS without modifiers",
    "reactant_product": "NTS reactant-product",
    "reactant_modifier": "NTS reactant-modifier",
    "modifier_product": "NTS modifier-product",
    "species_edges_undirected": "NTS undirected",
}
_OVERALL = {"reward": "Reward", "failed": "Failed answers %"}
_HEADLINES = {
    EQUATIONS: {
        **{f"test/{name}": f"Acc{name[4:]} %" for name in ACCURACY_NAMES},
        **{f"ood/{name}": f"OOD Acc{name[4:]} %" for name in ACCURACY_NAMES},
        "symbolic_recovery": "Symbolic recovery %",
        **_OVERALL,
    },
    REACTIONS: {
        "observe_smape": "STE (lower is better)",
        **{f"{name}_f1": f"{title} F1" for name, title in _REACTION_SETS.items()},
        **_OVERALL,
    },
}
_BY_DISCIPLINE = ("test/acc_0.01", "test/acc_0.001", "ood/acc_0.01")

Statistics = Mapping[str, Any]


def summary_text(summary: Mapping[str, Any]) -> str:
    sections = [_overview(summary)]
    for environment in (name for name in summary["groups"] if "/" not in name):
        whole = summary["groups"][environment]
        if not whole["metrics"]:
            continue
        if environment == EQUATIONS:
            sections += _equation_tables(_rows_of(environment, summary["groups"]))
        elif environment == REACTIONS:
            sections += _reaction_tables(whole)
        else:
            rows = [[metric, _count(whole, metric), _mean(whole, metric)] for metric in whole["intervals"]]
            sections.append(_table([environment, "Tasks", "Mean"], rows))
    if summary["metrics"]:
        sections.append("In brackets: 95% bootstrap intervals over tasks.")
    return "\n\n".join(sections)


def comparison_text(comparison: Mapping[str, Any], reference: str, other: str) -> str:
    lines = [f"A: {reference}", f"B: {other}", f"Paired on {counted(comparison['paired_tasks'], 'task')}."]
    if unpaired := comparison["unpaired_tasks"]:
        lines[-1] += f" Left out: {unpaired:,} that lack a result in one run, or differ between them."
    lines += [f"  {key}: {first} in A, {second} in B" for key, (first, second) in comparison["settings"].items()]
    if "protocol" in comparison["settings"]:
        lines.append("Warning: the protocols differ, and so do the tools and, for equations, the reward and metrics.")
    sections = ["\n".join(map(printable, lines))]
    for environment in (name for name in comparison["groups"] if "/" not in name):
        rows, titles = [], _HEADLINES.get(environment) or {name: name for name in comparison["groups"][environment]}
        for metric, title in titles.items():
            for group, differences in _rows_of(environment, comparison["groups"]).items():
                if metric in differences and (group == "overall" or metric in _BY_DISCIPLINE):
                    rows.append([title if group == "overall" else f"  {group}", *_paired(metric, differences[metric])])
        sections.append(_table([environment.capitalize(), "Tasks", "A", "B", "B - A", "B higher", "B lower"], rows))
    return "\n\n".join([*sections, "In brackets: 95% bootstrap intervals of the difference, over paired tasks."])


def _overview(summary: Mapping[str, Any]) -> str:
    tokens, trials, stops = summary["tokens"], summary["trials"], summary["stop_reasons"]
    lines = [
        f"{summary['model']}, {summary['protocol']} protocol: {counted(summary['tasks'], 'task')}, "
        f"{counted(summary['repeats'], 'repeat')}, {counted(summary['episodes'], 'episode')}"
        + (f" ({', '.join(f'{count:,} {reason}' for reason, count in stops.items())})" if stops else ""),
        f"Turns: {summary['turns']:,} ({summary['void_turns']:,} void). "
        f"Tool calls: {summary['tool_calls']:,} ({summary['malformed_calls']:,} malformed). "
        f"Tokens: {tokens['prompt']:,} prompt, {tokens['completion']:,} completion.",
    ]
    if lost := summary["lost_episodes"]:
        lines.append(f"Lost to failures of a server or of scirl, and in no figure: {counted(lost, 'episode')}.")
    if overflows := summary["context_overflows"]:
        lines.append(f"Warning: {counted(overflows, 'episode')} ran out of the model's context. Serve a longer one.")
    if late := stops.get("time_limit"):
        lines.append(f"Warning: {counted(late, 'episode')} ran out of time. A slow server lowers the figures.")
    if not summary["complete"]:
        lines.append(
            f"INCOMPLETE: {trials['finished']:,} of {counted(trials['planned'], 'trial')} finished. The figures "
            f"leave out {trials['without_result']:,} with no result, and take an unfinished search as it stands."
        )
    return "\n".join(map(printable, lines))


def _rows_of(environment: str, groups: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{environment}/"
    parts = {name.removeprefix(prefix): group for name, group in groups.items() if name.startswith(prefix)}
    return {"overall": groups[environment]} | {name: group for name, group in parts.items() if name != "overall"}


def _equation_tables(groups: Mapping[str, Statistics]) -> list[str]:
    tables = []
    for split, title in _SPLITS.items():
        accuracies, error = [f"{split}/{name}" for name in ACCURACY_NAMES], f"{split}/nmse"
        rows = [
            [name, _count(group, error), *(_mean(group, metric) for metric in accuracies), _median(group, error)]
            for name, group in groups.items()
            if error in group["metrics"]
        ]
        header = [f"Equations, {title}", "Tasks", *(f"Acc{name[4:]} %" for name in ACCURACY_NAMES), "Median NMSE"]
        tables.append(_table(header, rows) if rows else f"Equations, {title}: these tasks have no such rows.")
    rows = [
        [
            *(name, _count(group, "reward"), _mean(group, "reward"), _mean(group, "failed")),
            *(_count(group, "symbolic_recovery"), _mean(group, "symbolic_recovery")),
        ]
        for name, group in groups.items()
    ]
    return [*tables, _table(["Equations", "Tasks", *_OVERALL.values(), "Known laws", "Symbolic recovery %"], rows)]


def _reaction_tables(whole: Statistics) -> list[str]:
    titles = {"observe_smape": "STE (lower is better)", "perturbed_smape": "STE, perturbed", **_OVERALL}
    means = [[title, _count(whole, metric), _mean(whole, metric)] for metric, title in titles.items()]
    sets = [
        [
            title,
            _count(whole, f"{name}_f1"),
            *(_mean(whole, f"{name}_{part}") for part in ("precision", "recall", "f1")),
        ]
        for name, title in _REACTION_SETS.items()
    ]
    return [_table(["Reactions", "Tasks", "Mean"], means), _table(["", "Tasks", "Precision", "Recall", "F1"], sets)]


def _paired(metric: str, found: Mapping[str, Any]) -> list[str]:
    return [
        *(str(found["tasks"]), _number(metric, found["reference"]), _number(metric, found["other"])),
        _with_interval(metric, found["difference"], found["interval"], sign="+"),
        *(str(found["higher"]), str(found["lower"])),
    ]


def _count(group: Statistics, metric: str) -> str:
    return str(group["counts"].get(metric, 0))


def _mean(group: Statistics, metric: str) -> str:
    if metric not in group["metrics"]:
        return "-"
    return _with_interval(metric, group["metrics"][metric], group["intervals"][metric])


def _median(group: Statistics, metric: str) -> str:
    value = group["medians"][metric]
    return "failed" if value >= WORST_ERROR / 2 else f"{value:.2e}"


def _with_interval(metric: str, value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    bounds = f" [{', '.join(_number(metric, bound, sign) for bound in interval)}]" if interval else ""
    return _number(metric, value, sign) + bounds


def _number(metric: str, value: float, sign: str = "") -> str:
    is_share = metric in ("failed", "symbolic_recovery") or metric.rpartition("/")[2] in ACCURACY_NAMES
    return f"{100 * value:{sign}.1f}" if is_share else f"{value:{sign}.3f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Never wrapped or cut to the terminal's width, which could drop a digit."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)
