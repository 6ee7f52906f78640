"""Collects what a call prints."""

import asyncio
import contextlib
import os
from typing import Self

MAX_OUTPUT_BYTES = 1 << 20


class Output:
    """A pipe that is drained as it fills, so that the code never blocks on it. What exceeds the cap is dropped."""

    def __enter__(self) -> Self:
        self._outlet, self.inlet = os.pipe()
        self._kept = bytearray()
        os.set_blocking(self._outlet, False)
        asyncio.get_running_loop().add_reader(self._outlet, self._drain)
        return self

    def __exit__(self, *exception: object) -> None:
        asyncio.get_running_loop().remove_reader(self._outlet)
        self._drain()
        os.close(self._outlet)
        os.close(self.inlet)

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._kept += os.read(self._outlet, 1 << 16)[: MAX_OUTPUT_BYTES + 1 - len(self._kept)]

    @property
    def text(self) -> str:
        cut = f"\n[output cut at {MAX_OUTPUT_BYTES >> 20} MiB]" if len(self._kept) > MAX_OUTPUT_BYTES else ""
        return self._kept[:MAX_OUTPUT_BYTES].decode(errors="replace") + cut
