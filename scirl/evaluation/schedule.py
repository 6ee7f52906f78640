"""Plays a run's remaining episodes, several at once. No trial waits for another."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from scirl.data_prep.notes import printable
from scirl.evaluation.records import Record
from scirl.evaluation.results import Results
from scirl.evaluation.tasks import Entry

ATTEMPTS = 2
"""Of one episode, in one run of the command."""
LOST_IN_A_ROW = 8
"""After so many, a service is taken to be down."""

Play = Callable[[Entry, int, Sequence[Record], int], Awaitable[Record]]
"""Takes the task, the repeat, its episodes so far, and how often the next has been lost."""


class Progress(Protocol):
    def begin(self, activity: str, total: int | None = None, done: int = 0) -> None: ...

    def advance(self, detail: str = "") -> None: ...

    def note(self, text: str) -> None: ...


class Schedule:
    """The trial with the fewest episodes goes next, so that a budget is spread evenly.

    Losses count as episodes there, so that tasks which are always lost cannot hold up the rest.
    """

    def __init__(self, results: Results, entries: Sequence[Entry], progress: Progress) -> None:
        self._results, self._ledger, self._entries, self._progress = results, results.ledger, entries, progress
        self._losses = Counter((record.task_id, record.repeat, record.iteration) for record in self._ledger.lost)
        self._attempts: Counter[tuple[str, int, int]] = Counter()
        self._lost_in_a_row = 0
        self._queue: list[tuple[int, int, int]] = []
        for repeat in range(1, results.config["repeats"] + 1):
            for index in range(len(entries)):
                self._enqueue(index, repeat)

    @property
    def is_empty(self) -> bool:
        return not self._queue

    async def run(
        self,
        play: Play,
        on_trial_end: Callable[[Entry, int], Awaitable[None]],
        concurrency: int,
        token_budget: int | None,
    ) -> None:
        """Episodes under way are always finished, even past the budget."""
        total = sum(self._results.iterations(label) for label, _ in self._results.trials())
        left = sum(self._episodes_left(index, repeat) for _, repeat, index in self._queue)
        self._progress.begin("Evaluating", total, total - left)
        running: set[asyncio.Task[None]] = set()
        try:
            while True:
                while self._queue and len(running) < concurrency and self._may_start(token_budget):
                    _, repeat, index = heapq.heappop(self._queue)
                    running.add(asyncio.create_task(self._step(index, repeat, play, on_trial_end)))
                if not running:
                    return
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for step in done:
                    step.result()
                running -= done
        finally:
            for step in running:
                step.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def _may_start(self, token_budget: int | None) -> bool:
        spent = self._ledger.prompt_tokens + self._ledger.completion_tokens
        return self._lost_in_a_row < LOST_IN_A_ROW and (token_budget is None or spent < token_budget)

    async def _step(
        self, index: int, repeat: int, play: Play, on_trial_end: Callable[[Entry, int], Awaitable[None]]
    ) -> None:
        entry, left = self._entries[index], self._episodes_left(index, repeat)
        history = self._ledger.history((entry.label.id, repeat))
        place = entry.label.id, repeat, len(history) + 1
        record = await play(entry, repeat, history, self._losses[place])
        self._ledger.append(record)
        self._lost_in_a_row = self._lost_in_a_row + 1 if record.lost else 0
        if record.lost:
            self._losses[place] += 1
            self._attempts[place] += 1
            self._progress.note(printable(f"Lost an episode of {record.task_id}: {record.error}"))
        spent = self._ledger.prompt_tokens + self._ledger.completion_tokens
        detail = ", ".join(f"{count:,} {name}" for name, count in (("tokens", spent), ("lost", len(self._ledger.lost))))
        for _ in range(left - self._episodes_left(index, repeat)):  # an early stop skips the rest
            self._progress.advance(detail)
        self._enqueue(index, repeat)
        if self._results.is_over(entry.label, repeat):
            await on_trial_end(entry, repeat)

    def _episodes_left(self, index: int, repeat: int) -> int:
        label = self._entries[index].label
        if self._results.is_over(label, repeat):
            return 0
        return self._results.iterations(label) - len(self._ledger.history((label.id, repeat)))

    def _enqueue(self, index: int, repeat: int) -> None:
        task_id = self._entries[index].label.id
        played = len(self._ledger.history((task_id, repeat)))
        place = task_id, repeat, played + 1
        if self._episodes_left(index, repeat) and self._attempts[place] < ATTEMPTS:
            heapq.heappush(self._queue, (played + self._losses[place], repeat, index))
