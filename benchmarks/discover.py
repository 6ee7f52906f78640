"""Runs `discover` on real tables, beside Operon with as much CPU time.

    .venv/bin/pip install pyoperon scikit-learn
    .venv/bin/python benchmarks/discover.py TABLE...

Every fourth row is kept from both, and the target is the last column. Operon picks by description length.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

import sys
import time
from pathlib import Path

import numpy as np
from pyoperon.sklearn import SymbolicRegressor

from scirl import discover
from scirl.data_prep.tables import read_table, table_stem
from scirl.reward_fns.regression import nmse
from solver import cpu_seconds


def operon(rows: np.ndarray, generations: int) -> tuple[SymbolicRegressor, float]:
    noise = np.std(rows[:, -1]) / 20  # its description length needs a guess
    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,pow,exp,log,sqrt,square,sin,cos,tanh,constant,variable",
        objectives=["r2", "length"],
        optimizer_iterations=5,
        max_length=30,
        generations=generations,
        max_evaluations=10**9,
        uncertainty=[noise],
        n_threads=1,
        random_state=0,
    )
    started = time.process_time()
    return model.fit(rows[:, :-1], rows[:, -1]), time.process_time() - started


def main() -> None:
    print("| Table | Rows | NMSE | Nodes | CPU s | Operon's NMSE | Nodes | CPU s | scirl's equation |\n|" + "---|" * 9)
    for path in map(Path, sys.argv[1:]):
        table = read_table(path)
        held_out = np.arange(len(table.values)) % 4 == 1
        train, test = table.values[~held_out], table.values[held_out]
        # Over the whole table's variance: two or three held-out rows have little of their own.
        scale = np.var(test[:, -1]) / np.var(table.values[:, -1])
        started = cpu_seconds()
        found = discover(dict(zip(table.headers, train.T, strict=True)))
        seconds = cpu_seconds() - started
        # Its own time limit is by the clock, so a short run tells how many generations the CPU time pays for.
        peer, peer_seconds = operon(train, max(round(10 * seconds / operon(train, 10)[1]), 1))
        ours, theirs = (scale * nmse(test[:, -1], model.predict(test[:, :-1])) for model in (found, peer))
        cells = [table_stem(path), len(table.values), f"{ours:.2g}", found.complexity, f"{seconds:.0f}"]
        cells += [f"{theirs:.2g}", peer.stats_["model_complexity"], f"{peer_seconds:.0f}", f"`{found.text}`"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
