"""What the export stage is asked to do, and what it found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

Dtype = Literal["bfloat16", "float16", "float32"]

_MOSTLY = 0.9


class ExportJob(BaseModel):
    actor: Path
    target: Path
    trust_remote_code: bool = False
    base: Path | None = None  # the model that GRPO started from
    dtype: Dtype = "bfloat16"
    lora: dict[str, Any] | None = None  # arguments of peft's LoraConfig


class WeightChange(BaseModel):
    changed_share: float
    relative_size: float
    surviving_share: float


class ExportReport(BaseModel):
    dtype: Dtype
    tensors: int
    parameters: int
    bytes: int
    merged_lora: bool
    copied_from_base: list[str]
    change: WeightChange | None  # None without a base model to compare with
    logit_difference: float
    peak_memory_bytes: int

    def checks(self) -> Iterator[str]:
        size = f"{self.tensors:,} tensors, {self.parameters:,} parameters, {_size(self.bytes)} in {self.dtype}"
        like_base = ", with the base model's names and shapes" if self.change else ""
        yield f"Weights: {size}{like_base}.{' LoRA is merged.' if self.merged_lora else ''}"
        if self.copied_from_base:
            count, example = len(self.copied_from_base), self.copied_from_base[0]
            yield f"Copied from the base model, since transformers does not load them: {count}, such as {example}."
        if self.change and self.change.relative_size:
            yield (
                f"Change: training moved the weights by {self.change.relative_size:.1e} of their norm. {self.dtype} "
                f"keeps {self.change.surviving_share:.0%} of that, and {self.change.changed_share:.1%} of them differ."
            )
        yield f"Reloaded: logits within {self.logit_difference:.0e} of the checkpoint's."

    def lines(self) -> Iterator[str]:
        *first, last = self.checks()
        yield from first
        yield f"{last} Peak memory: {_size(self.peak_memory_bytes)}."
        if self.change is None:
            yield "Warning: the base model is missing, quantized or not in safetensors, so nothing was compared."
        elif self.change.changed_share and self.change.surviving_share < _MOSTLY:
            yield "Rounding hides part of the change. To train on from this model, use `scirl export --dtype float32`."

    def why_unchanged(self) -> str | None:
        if self.change is None or self.change.changed_share:
            return None
        if self.change.relative_size:
            return f"rounding to {self.dtype} undoes all that training changed; --dtype float32 keeps it"
        return "training changed no weight, as when every group's rewards tie (see train/tied_group_rate)"


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
