"""How far training moved the weights, and how much of that an export keeps."""

import math

import torch

_CHUNK = 2**22


class Change:
    def __init__(self) -> None:
        self._weights = self._changed = 0
        self._base = self._moved = self._rounded = 0.0  # sums of squares

    def add(self, base: torch.Tensor, trained: torch.Tensor, exported: torch.Tensor) -> None:
        self._weights += base.numel()
        for chunks in zip(*(tensor.reshape(-1).split(_CHUNK) for tensor in (base, trained, exported)), strict=True):
            before, after, stored = (chunk.float() for chunk in chunks)
            self._changed += int(torch.count_nonzero(chunks[2] != before.to(exported.dtype)))
            self._base += float(before.square().sum())
            self._moved += float((after - before).square_().sum())
            self._rounded += float((stored - after).square_().sum())

    @property
    def changed_share(self) -> float:
        """Of the exported weights, those that differ from the base model's in the same dtype."""
        return self._changed / self._weights

    @property
    def relative_size(self) -> float:
        return math.sqrt(self._moved / self._base)

    @property
    def surviving_share(self) -> float:
        """1 if nothing was rounded; 0 if the export is as far from the trained weights as the base model is."""
        return max(0.0, 1 - self._rounded / self._moved) if self._moved else 1.0
