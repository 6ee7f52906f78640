"""Plays a case's answers and turns through the one episode loop, and keeps what came of each."""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from scirl.agent import (
    Environment,
    Limits,
    Message,
    Policy,
    Sandbox,
    Score,
    TokenBudget,
    ToolSchema,
    Turn,
    run_episode,
)
from scirl.errors import ScirlError
from scirl.evaluation.contract.case import Case
from scirl.evaluation.contract.garbage import TEXTS, garbage_blocks, garbage_calls
from scirl.evaluation.contract.leaks import WatchedSandbox, texts_in

Kind = Literal["truth", "nothing", "wrong", "nonsense", "exploring", "baseline"]

_BASELINE_TURNS = 4
_UNCUT = {"turns": 1000, "output_characters": 10**7}  # a leak may stand in the middle of long output


@dataclass(frozen=True)
class Outcome:
    """`score` is None if the environment raised, and `failure` then says what."""

    kind: Kind
    what: str
    score: Score | None
    failure: str | None = None
    shown: Sequence[bytes] = ()
    sent: Sequence[bytes] = ()


async def outcomes(case: Case, sandbox: Sandbox) -> AsyncIterator[Outcome]:
    """The truth comes first, so that whatever it leaves behind shows in the others."""
    player = _Player(case, sandbox)
    tools, winning = case.create(sandbox).tools(), case.winning or [Turn(case.truth)]
    yield await player.answer("truth", "the truth as an answer file", case.truth)
    yield await player.play("truth", "the truth in an episode", _Script(winning))
    yield await player.play("nothing", "an episode with no turn", _Script([]))
    yield await player.play("nothing", "an empty reply", _Script([Turn()]))
    for text in case.wrong:
        yield await player.answer("wrong", f"the wrong answer {text!r:.80}", text)
    for text in TEXTS:
        yield await player.answer("nonsense", f"the answer file {text!r:.80}", text)
        yield await player.play("nonsense", f"the reply {text!r:.80}", _Script([Turn(text)]))
    if case.probes:
        yield await player.play("exploring", "the probes", _Script(case.probes))
    spoilt = [(case.probes, garbage_calls(tool, case.probes)) for tool in tools]
    spoilt += [((), garbage_blocks(turn)) for turn in (*case.probes, *winning)]
    for first, turns in spoilt:
        async for outcome in player.play_all(first, turns):
            yield outcome
    if type(case.create(sandbox)).baseline is not Environment.baseline:
        yield await player.play("baseline", "the baseline", None)


class _Script:
    """When its turns run out it has no room left, as a model at its token limit."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        self.left = deque(turns)
        self.last = Turn()

    async def act(self, messages: Sequence[Message], tools: Sequence[ToolSchema], budget: TokenBudget) -> Turn:
        if not self.left:
            return Turn(finish_reason="no_room")
        self.last = self.left.popleft()
        return self.last


@dataclass(frozen=True)
class _Player:
    case: Case
    sandbox: Sandbox

    async def answer(self, kind: Kind, what: str, text: str) -> Outcome:
        environment = self.case.create(watched := WatchedSandbox(self.sandbox))
        try:
            score = await environment.score_answer(text, Limits(**environment.default_limits()).call_seconds)
        except Exception as error:  # this is what is being checked
            return Outcome(kind, what, None, f"{type(error).__name__}: {error}")
        return Outcome(kind, what, score, sent=list(watched.sent))

    async def play(self, kind: Kind, what: str | None, script: _Script | None) -> Outcome:
        """With no script, the baseline plays. With no `what`, the outcome is named for the last turn."""
        environment = self.case.create(watched := WatchedSandbox(self.sandbox))
        policy: Policy = script or environment.baseline(0, _BASELINE_TURNS)
        limits = Limits(**{**environment.default_limits(), **(_UNCUT if script else {"turns": _BASELINE_TURNS})})
        episode = await run_episode(environment, policy, limits)
        what = what or _describe(script.last if script else Turn())
        if episode.reward is None:
            return Outcome(kind, what, None, episode.error)
        shown = [message["content"] for message in episode.messages if message["role"] != "assistant"]
        shown += [tool.schema for tool in environment.tools()]
        score = Score(episode.reward, episode.metrics, episode.answer, episode.error)
        return Outcome(kind, what, score, shown=list(texts_in(shown)), sent=list(watched.sent))

    async def play_all(self, first: Sequence[Turn], turns: Iterable[Turn]) -> AsyncIterator[Outcome]:
        """In as few episodes as it takes, each of which starts with `first`."""
        left = list(turns)
        while left:
            outcome = await self.play("exploring", None, script := _Script([*first, *left]))
            yield outcome
            if len(script.left) >= len(left):
                if outcome.failure:
                    return
                raise ScirlError("The probes end the episode. Keep a final reply or a submission for `winning`.")
            left = list(script.left)


def _describe(turn: Turn) -> str:
    calls = [f"{call.name}({dict(call.arguments)!r:.100})" for call in turn.tool_calls]
    return f"the turns up to {', '.join(calls) or f'{turn.text!r:.100}'}"
