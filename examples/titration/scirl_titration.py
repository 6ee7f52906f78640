"""Find the volume of base that neutralises an acid. `python -m scirl_titration OUT COUNT SEED` writes tasks."""

import math
import random
import re
import sys
from pathlib import Path

from scirl.agent import Environment, Score, Task, Tool, ToolCall, Turn
from scirl.data_prep.task_files import write_tasks

BURETTE = 64  # mL
PROMPT = f"How many mL of base, up to {BURETTE}, neutralise the acid? Titrate, then reply like: 12.5 mL"


def make_task(seed, index):
    name = f"titration-{seed}-{index}"
    return Task(name, "titration", {"ml": random.Random(name).uniform(1, BURETTE - 1)})


class Titration(Environment):
    def opening_messages(self):
        return [{"role": "user", "content": PROMPT}]

    def tools(self):
        volume = {"type": "number", "description": "The volume of 0.1 M base."}
        return [Tool("titrate", "Adds base to a fresh 25 mL sample, and reads its pH.", {"ml": volume}, self.titrate)]

    async def titrate(self, arguments, seconds):
        if not 0 <= arguments["ml"] <= BURETTE:
            return f"Refused: the burette holds 0 to {BURETTE} mL."
        excess_base = 0.1 * (arguments["ml"] - self.task.payload["ml"]) / (25 + arguments["ml"])
        return f"pH {7 + math.asinh(excess_base / 2e-7) / math.log(10):.1f}"

    async def score(self, final_reply, seconds):
        volumes = re.findall(r"(?<![\d.])(\d{1,2}(?:\.\d+)?) ?mL", final_reply or "")
        if not volumes:
            return Score(0.0, {"error_ml": None}, error="the reply gives no volume in mL.")
        error = abs(float(volumes[-1]) - self.task.payload["ml"])
        digits = math.log10(BURETTE / max(error, 1e-9))
        return Score(min(max(digits / 3, 0.0), 1.0), {"error_ml": error}, f"{volumes[-1]} mL")

    def baseline(self, seed, turns):
        return Bisection(seed, turns)


class Bisection:
    """A policy with no language model. It sees only the messages."""

    def __init__(self, seed, turns):
        self.random, self.turns = random.Random(seed), turns

    async def act(self, messages, tools, budget):
        readings = [float(message["content"].split()[1]) for message in messages if message["role"] == "tool"]
        ml = BURETTE / 2 + sum(math.copysign(BURETTE / 4 / 2**step, 7 - ph) for step, ph in enumerate(readings))
        if len(readings) < min(self.turns - 1, 10):
            return Turn(tool_calls=[ToolCall("titrate", {"ml": ml})])
        doubt = self.random.choice([-1, 0, 1]) * BURETTE / 4 / 2 ** len(readings)  # so that its pupil explores
        return Turn(f"{ml + doubt:g} mL")


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[2].isdecimal():
        sys.exit("Usage: python -m scirl_titration OUT.parquet COUNT SEED")
    write_tasks(Path(sys.argv[1]), (make_task(sys.argv[3], index) for index in range(int(sys.argv[2]))))
