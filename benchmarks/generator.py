"""Times `scirl data generate equations`, reads its peak memory, and checks that a seed always gives the same tasks.

    .venv/bin/python benchmarks/generator.py [--count 10000]

The baseline is the same command on one core, for a tenth as many problems.
"""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from scirl.data_prep.task_files import TaskFile


def generate(out: Path, count: int, *options: str) -> tuple[float, float]:
    """Seconds, and the peak of all its processes' resident memory in GiB."""
    command = [Path(sys.executable).with_name("scirl"), "data", "generate", "equations", "--count", str(count)]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([*command, "--out", out, *options]) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True))))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - started, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=10_000)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as folder:
        whole, serial, again = (Path(folder, f"{name}.parquet") for name in ("whole", "serial", "again"))
        seconds, memory = generate(whole, count)
        serial_seconds, _ = generate(serial, count // 10, "--workers", "1")
        generate(again, count // 10)
        print(
            f"{count} problems: {seconds:.0f} s, {memory:.2f} GiB at most, a file of {whole.stat().st_size >> 20} MiB."
        )
        print(f"That is {10 * serial_seconds / seconds:.1f} times the rate of one core.")
        same = list(TaskFile(serial)) == list(itertools.islice(TaskFile(whole), count // 10))
        print(
            f"The same tasks: {same}. The same bytes, on one core or all: {serial.read_bytes() == again.read_bytes()}."
        )


if __name__ == "__main__":
    main()
