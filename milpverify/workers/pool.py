"""Worker processes, kept warm between runs.

A worker is a fresh interpreter behind two pipes. Unlike `multiprocessing`, this never imports the
user's main module, so scripts need no guard and notebooks work. The module imports only the standard
library, so that a command can start a worker before it loads anything else.
"""

import atexit
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

from milpverify.streams import write_all
from milpverify.workers import wire

ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ),
    "1",
)
"""The search starts its own threads, so the libraries under it must start none."""

IDLE_SECONDS = 120.0
"""Long enough to span the pauses of an interactive session, after which the memory is given back."""

FAREWELL_SECONDS = 0.15
"""What a busy worker gets to stop the programs that it started, before it is killed."""

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from milpverify.workers.worker import main; main()"


class Worker:
    """One process. Its messages arrive in `inbox` as (worker, time, kind, ...), the last being "exited"."""

    def __init__(self) -> None:
        self.inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self.networks: dict[int, None] = {}  # tokens of the networks that it holds, least recent first
        self.parked_at = math.inf
        self.gone = False
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        # In a session of its own, the terminal's Ctrl-C reaches only the parent, which decides.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(str, sys.path)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )
        _alive.add(self)
        self.pipes = cast(tuple[IO[bytes], IO[bytes]], (self.process.stdin, self.process.stdout))
        for target in (self._write, self._read):
            threading.Thread(target=target, daemon=True).start()

    def send(self, *message: Any) -> None:
        self._outbox.put(wire.encode(*message))

    def hang_up(self) -> None:
        self._outbox.put(b"")

    def _write(self) -> None:
        with suppress(OSError), self.pipes[0] as pipe:
            while data := self._outbox.get():
                write_all(pipe, data)

    def _read(self) -> None:
        try:
            with suppress(EOFError, OSError), self.pipes[1] as pipe:
                while (line := pipe.readline()) and not line.endswith(wire.GREETING):
                    pass
                while True:
                    message = wire.receive(pipe)
                    self.inbox.put((self, time.monotonic(), *message))
        finally:
            self.gone = True
            self.inbox.put((self, time.monotonic(), "exited"))


_alive: set[Worker] = set()
_idle: list[Worker] = []
_lock = threading.Lock()
_retirement: threading.Timer | None = None


def available_cores() -> int:
    """The cores that this process may use, which a batch system or container may have limited."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def start_early(*modules: str) -> None:
    """Have one worker import these modules while the caller is still reading its files."""
    worker = hire()
    worker.send("preload", *modules)
    park(worker)


def hire() -> Worker:
    """A warm worker if there is one, else a new one."""
    with _lock:
        worker = _idle.pop() if _idle else None
    if worker is not None and worker.gone:
        dismiss([worker])
        return hire()
    return worker or Worker()


def park(worker: Worker) -> None:
    """Keep a worker that has nothing to do for the next run."""
    with _lock:
        worker.parked_at = time.monotonic()
        _idle.append(worker)
        if _retirement is None:
            _plan_retirement()


def dismiss(workers: Iterable[Worker], patience: float = FAREWELL_SECONDS) -> None:
    """End workers and all that they started."""
    workers = list(workers)
    for worker in workers:
        worker.hang_up()
    limit = time.monotonic() + patience
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0.0, limit - time.monotonic()))
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.process.pid, signal.SIGKILL)
        worker.process.kill()
    for worker in workers:
        worker.process.wait()
        _alive.discard(worker)


def _plan_retirement() -> None:
    global _retirement
    _retirement = None
    if _idle:
        _retirement = threading.Timer(_idle[0].parked_at + IDLE_SECONDS - time.monotonic(), _retire)
        _retirement.daemon = True
        with suppress(RuntimeError):  # no thread can start once the interpreter is shutting down
            _retirement.start()


def _retire() -> None:
    with _lock:
        stale = [worker for worker in _idle if worker.parked_at + IDLE_SECONDS <= time.monotonic()]
        del _idle[: len(stale)]
        _plan_retirement()
    dismiss(stale, patience=0.0)


@atexit.register
def shut_down() -> None:
    """End every worker of this process."""
    with _lock:
        idle, _idle[:] = _idle[:], []
    dismiss(idle, patience=0.0)
    dismiss(_alive.copy())


def _disown() -> None:
    """A forked child must neither talk to its parent's workers nor keep their pipes open."""
    global _lock, _retirement
    for worker in _alive:
        for pipe in worker.pipes:
            pipe.close()
    _alive.clear()
    _idle.clear()
    _lock, _retirement = threading.Lock(), None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
