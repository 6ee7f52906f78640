"""Turns a model's name into policies: an endpoint, a local Hugging Face folder, or the baseline."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scirl.agent import Environment, Limits, Policy
from scirl.agent.chat_policy import ChatPolicy, Complete
from scirl.errors import ScirlError
from scirl.evaluation.local_model import serve_folder
from scirl.evaluation.sampling import Sampling

BASELINE = "baseline"

ToolCalls = Literal["auto", "native", "text"]

_LOCAL_FIELDS = ("top_k", "chat_template_kwargs")


@dataclass(frozen=True)
class PolicyFactory:
    """Call it for each episode. Without `complete` it gives the baseline."""

    complete: Complete | None = None
    tool_calls: Literal["native", "text"] = "native"
    call_format: str | None = None

    def __call__(self, environment: Environment, seed: int, limits: Limits) -> Policy:
        if self.complete is None:
            return environment.solver(seed, limits.turns)
        return ChatPolicy(self.complete, seed, self.tool_calls, self.call_format)


def local_folder(name: str) -> Path:
    """A Hugging Face folder, or the export in a training run. Nothing is downloaded."""
    path = Path(name).expanduser()
    for folder in (path, path / "hf"):
        if (folder / "config.json").is_file():
            return folder.resolve()
    problem = "has no config.json" if path.exists() else "is not a folder"
    raise ScirlError(
        f"The model {name!r} {problem}. Name a Hugging Face folder (`hf download NAME` prints one), "
        f"give the --url of a server that has the model, or use --model {BASELINE}."
    )


@asynccontextmanager
async def open_model(
    name: str,
    url: str | None = None,
    sampling: Sampling | None = None,
    *,
    api_key: str | None = None,
    tool_calls: ToolCalls = "auto",
    request_seconds: float = 900,
    outage_seconds: float = 300,
    note: Callable[[str], None] = lambda text: None,
) -> AsyncIterator[PolicyFactory]:
    """Raises `ScirlError` unless the model answers. Without `api_key`, the key comes from the environment."""
    if name == BASELINE:
        if url is not None:
            raise ScirlError("The baseline uses no server. Leave out --url, or name the served model with --model.")
        yield PolicyFactory()
        return
    from scirl.evaluation.endpoint import Endpoint  # the openai package takes a second to import

    sampling, call_format = sampling or Sampling(), None
    async with AsyncExitStack() as stack:
        if url is None:
            if unknown := sorted(sampling.extra.keys() - set(_LOCAL_FIELDS)):
                raise ScirlError(f"A local folder takes no {unknown[0]}. Serve the model and pass --url.")
            server = await stack.enter_async_context(serve_folder(local_folder(name)))
            url, api_key, call_format, outage_seconds = server.url, server.key, server.call_format, 0
            tool_calls = "native" if tool_calls == "auto" else tool_calls  # it renders prompts as training does
        endpoint = await stack.enter_async_context(
            Endpoint(url, name, sampling, api_key, request_seconds=request_seconds, outage_seconds=outage_seconds)
        )
        greeting = await endpoint.check()
        mode = await endpoint.tool_support(greeting) if tool_calls == "auto" else tool_calls
        if tool_calls == "auto" and mode == "text":
            note("The server's chat template drops tools, so they are described in the prompt, as in training.")
        yield PolicyFactory(endpoint.complete, mode, "qwen3_coder" if mode == "text" else call_format)
