"""The warm process: it imports the scientific stack once, then forks a child for each call.

It is told only a folder and limits, one JSON line per call, so no call's code or data stays in its memory.
It answers with two lines: the child's id, then its exit code (null after a timeout).
"""

import contextlib
import gc
import importlib
import json
import os
import random
import resource
import signal
import sys
import traceback
from typing import NoReturn

import numpy as np
import psutil

_PRELOADED = ("numpy.random", "numpy.ma", "scipy.optimize")
_MAX_FILE_BYTES = 64 << 20


def serve() -> None:
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each child's first collection would copy every page
    address_space = psutil.Process().memory_info().vms
    _say("ready")
    while line := sys.stdin.readline():
        call = json.loads(line)
        child = os.fork()
        if child == 0:
            _run(call["folder"], address_space + (call["memory_mb"] << 20) if call["memory_mb"] > 0 else None)
        _say(_supervise(child, call["seconds"]))


def _say(value: object) -> None:
    os.write(1, json.dumps(value).encode() + b"\n")


def _supervise(child: int, seconds: float) -> int | None:
    timed_out = False

    def end_child() -> None:
        for kill in (os.killpg, os.kill):  # it may not have made its own group yet
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)

    def on_alarm(*_: object) -> None:
        nonlocal timed_out
        timed_out = True
        end_child()

    def on_stop(*_: object) -> None:
        end_child()
        os._exit(0)

    handlers = {signal.SIGALRM: on_alarm, signal.SIGTERM: on_stop}
    for number, handler in handlers.items():
        signal.signal(number, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    _say(child)
    _, status = os.waitpid(child, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number in handlers:
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)  # whatever it left running
    return None if timed_out else os.waitstatus_to_exitcode(status)


def _run(folder: str, address_space: int | None) -> NoReturn:
    exit_code = 1
    try:
        _enter(folder, address_space)
        with open("../script.py", "rb") as script:
            exec(compile(script.read(), "script.py", "exec"), {"__name__": "__main__"})
        exit_code = 0
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            exit_code = (request.code or 0) % 256
        else:
            print(request.code, file=sys.stderr)
    except BaseException as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    finally:
        with contextlib.suppress(BaseException):
            sys.stdout.flush()
        with contextlib.suppress(BaseException):
            sys.stderr.flush()
        os._exit(exit_code)


def _enter(folder: str, address_space: int | None) -> None:
    os.setsid()
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        opened = os.open(os.path.join(folder, name), os.O_WRONLY if descriptor else os.O_RDONLY)
        os.dup2(opened, descriptor)
        os.close(opened)
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    os.chdir(os.path.join(folder, "work"))
    os.environ["HOME"] = os.environ["TMPDIR"] = os.getcwd()
    sys.argv = ["script.py"]
    random.seed()
    np.random.seed(list(os.urandom(16)))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (_MAX_FILE_BYTES, _MAX_FILE_BYTES))
    if address_space and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))


if __name__ == "__main__":
    serve()
