"""Run tasks in worker processes on this machine, under hard deadlines."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from milpverify import compiling
from milpverify.problem import Outcome, Settings
from milpverify.reasons import Reason
from milpverify.workers import parcels, pool
from milpverify.workers.job import Job, Stopped
from milpverify.workers.pool import Worker

GRACE_SECONDS, GRACE_SHARE = 0.6, 0.04
"""How far a task may overrun before it is killed.

Users are promised an end within a second or 5% of the limit, and killing takes the rest of that time.
"""

TICK_SECONDS = 0.1
"""The longest that a runner waits at a time. On Windows, Ctrl-C is only seen between waits."""

START_ATTEMPTS = 3
"""A worker that dies before it begins a task is not that task's fault, unless it keeps happening."""


@dataclass
class _Assignment:
    number: int
    task: Any
    timeout: float
    threads: int
    attempts: int = 0
    began: float = math.inf
    compiling: bool = False
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def limit(self) -> float:
        grace = max(GRACE_SECONDS, GRACE_SHARE * self.timeout)
        return math.inf if self.compiling else self.began + self.timeout + grace

    def stopped(self, now: float) -> Stopped:
        return Stopped(self.outcome, max(0.0, now - self.began))


class LocalRunner:
    """A `Runner` whose tasks together never use more than `cores` threads."""

    def __init__(
        self,
        job: Job[Any, Any],
        settings: Settings,
        cores: int,
        on_compile: Callable[[], None] = compiling.announce,
    ) -> None:
        self.job, self.settings, self.cores = job, settings, cores
        self._on_compile = on_compile
        self._inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._busy: dict[Worker, _Assignment] = {}
        self._ready: list[Worker] = []
        self._ended: dict[int, Any] = {}

    def has_room(self) -> bool:
        return self._free_cores() > 0

    def start(self, number: int, task: Any, waiting: int) -> None:
        threads = math.ceil(self._free_cores() / waiting)
        self._assign(_Assignment(number, task, self.job.timeout(task), threads))

    def collect(self, wait: bool) -> dict[int, Any]:
        limit = min((assignment.limit for assignment in self._busy.values()), default=math.inf)
        with suppress(Empty):
            pause = min(TICK_SECONDS, max(0.0, limit - time.monotonic())) if wait else 0.0
            self._hear(*self._inbox.get(timeout=pause))
        # Read all waiting messages first, or a slow consumer could make a finished task look late.
        now = time.monotonic()
        for _ in range(self._inbox.qsize()):
            self._hear(*self._inbox.get())
        late = [worker for worker, assignment in self._busy.items() if assignment.limit <= now]
        pool.dismiss(late)
        for worker in late:
            self._give_up(worker, now, Reason.TIMED_OUT)
        ended, self._ended = self._ended, {}
        return ended

    def progress(self) -> dict[int, Stopped]:
        """What would be known of each task that has begun, were it stopped now."""
        now = time.monotonic()
        return {each.number: each.stopped(now) for each in self._busy.values() if each.began <= now}

    def close(self) -> dict[int, Stopped]:
        known = self.progress()
        pool.dismiss(self._busy)
        self._busy.clear()
        while self._ready:
            pool.park(self._ready.pop())
        return known

    def _free_cores(self) -> int:
        return self.cores - sum(assignment.threads for assignment in self._busy.values())

    def _assign(self, assignment: _Assignment) -> None:
        briefed = bool(self._ready)
        worker = self._ready.pop() if briefed else pool.hire()
        worker.inbox = self._inbox
        self._busy[worker] = assignment
        assignment.attempts += 1
        if worker.gone:
            self._inbox.put((worker, time.monotonic(), "exited"))
        if not briefed:
            setting = os.getcwd(), sys.path, os.environ | pool.ONE_THREAD
            worker.send("job", *setting, parcels.pack((self.job, self.settings), worker.networks))
        parcel = parcels.pack(assignment.task, worker.networks)
        worker.send("task", parcel, assignment.timeout, assignment.threads)

    def _hear(self, worker: Worker, when: float, kind: str, content: Any = None) -> None:
        assignment = self._busy.get(worker)
        if assignment is None:
            return
        if kind == "started":
            assignment.began = when
        elif kind == "compiling":
            assignment.compiling = content is None
            assignment.began += content or 0.0
        elif kind == "cache miss":
            self._on_compile()
        elif kind == "progress":
            assignment.outcome = content
        elif kind == "done":
            self._ended[assignment.number] = content
            del self._busy[worker]
            self._ready.append(worker)
        elif kind == "raise":
            if assignment.began <= when:  # after bad input in `solve`, the worker can still be reused
                del self._busy[worker]
                self._ready.append(worker)
            raise content
        else:
            pool.dismiss([worker])
            if assignment.began > when and assignment.attempts < START_ATTEMPTS:
                self._assign(self._busy.pop(worker))
            else:
                self._give_up(worker, when, Reason.WORKER_LOST, content or _cause(worker.process.returncode))

    def _give_up(self, worker: Worker, now: float, reason: Reason, detail: str = "") -> None:
        assignment = self._busy.pop(worker)
        self._ended[assignment.number] = assignment.stopped(now).because(reason, detail)


def _cause(status: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    if names.get(status) == "SIGKILL":
        return "killed by SIGKILL, perhaps out of memory"
    return f"killed by {names[status]}" if status in names else f"exited with status {status}"
