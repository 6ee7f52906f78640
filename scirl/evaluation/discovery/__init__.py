"""Finds the equation behind a user's own table."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from scirl.data_prep.notes import Notes, to_stderr
from scirl.data_prep.tables import TableOptions
from scirl.evaluation.discovery.result import Discovery, Equation
from scirl.evaluation.discovery.search import Search, search
from scirl.evaluation.discovery.study import study_of

__all__ = ["Discovery", "Equation", "discover"]


def discover(
    table: Any,
    target: str | None = None,
    *,
    descriptions: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    options: TableOptions | None = None,
    notes: Notes = to_stderr,
    **settings: Any,
) -> Discovery:
    """`table` is a file's path, a data frame, or a mapping from names to columns. `settings` are those of `Search`."""
    chosen = Search.of(settings)
    study = study_of(table, target, chosen.seed, descriptions or {}, units or {}, options, notes)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(search(study, chosen, notes))
    with ThreadPoolExecutor(1) as thread:  # a notebook's loop is already running
        return thread.submit(asyncio.run, search(study, chosen, notes)).result()
