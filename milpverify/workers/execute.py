"""Run a job over its tasks in order and in bounded memory, resuming a stored run."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any, Generic

from milpverify.errors import InputError
from milpverify.problem import Settings
from milpverify.reasons import Reason
from milpverify.store.files import Store
from milpverify.workers.job import Job, Result, Runner, Stopped, Task
from milpverify.workers.local import LocalRunner
from milpverify.workers.pool import available_cores

RESULTS_AHEAD = 500
"""Results per worker that may wait behind a slow task. It bounds memory, and seldom idles a worker."""


def execute(
    job: Job[Task, Result],
    tasks: Iterable[Task],
    workers: int | None = None,
    scheduler: str | None = None,
    store: Store | None = None,
    settings: Settings | None = None,
) -> Generator[Result, None, None]:
    """Yield each task's result, in the order of the tasks.

    The tasks run on `workers` cores of this machine, or on the dask cluster at `scheduler`, each with
    `settings` and its own deadline. `store` supplies the results that it holds, and gets each new one
    as it ends. On Ctrl-C the finished results and the incumbents are yielded before it is raised again.
    """
    settings = replace(settings or Settings(), progress=Settings().progress)
    with store or nullcontext():
        runner: Runner
        if scheduler is None:
            runner = LocalRunner(job, settings, workers or available_cores())
        else:
            from milpverify.workers.cluster import ClusterRunner

            runner = ClusterRunner(job, settings, scheduler, workers)
        with closing(runner):
            queue = _Queue(job, tasks, runner, store)
            try:
                yield from queue.results()
            except KeyboardInterrupt:
                yield from queue.leftovers()
                raise


class _Queue(Generic[Task, Result]):
    """Tasks are numbered as they are read, and move from waiting to running to finished."""

    def __init__(
        self, job: Job[Task, Result], tasks: Iterable[Task], runner: Runner, store: Store | None
    ) -> None:
        self.job, self.runner, self.store = job, runner, store
        self.unread = enumerate(tasks)
        self.waiting: deque[tuple[int, Task]] = deque()
        self.running: dict[int, Task] = {}
        self.finished: dict[int, Result] = {}

    def results(self) -> Iterator[Result]:
        turn = 0
        self._advance({})
        while self.running or self.finished:
            self._advance(self.runner.collect(wait=turn not in self.finished))
            if turn in self.finished:
                yield self.finished.pop(turn)
                turn += 1
                self._advance({})

    def leftovers(self) -> list[Result]:
        """Stop. Interrupted tasks are shown but not stored, so that resuming gives them their full time."""
        for number, stopped in self.runner.close().items():
            self.finished[number] = self._result(self.running[number], stopped.because(Reason.INTERRUPTED))
        return [self.finished[number] for number in sorted(self.finished)]

    def _advance(self, ended: dict[int, Any]) -> None:
        self._start_tasks()  # first, so that workers do not wait for the disk
        for number, ending in ended.items():
            task = self.running.pop(number)
            result = self._result(task, ending)
            if self.store:
                record = self.job.record(task, result)
                self.store.add(self.job.key(task), record, self.job.timeout(task), self.runner.cores)
            self.finished[number] = result

    def _result(self, task: Task, ending: Result | Stopped) -> Result:
        if isinstance(ending, Stopped):
            return self.job.salvage(task, ending.outcome, ending.seconds)
        return ending

    def _start_tasks(self) -> None:
        while self.runner.has_room():
            self._read_tasks()
            if not self.waiting:
                return
            number, task = self.waiting.popleft()
            self.running[number] = task
            self.runner.start(number, task, len(self.waiting) + 1)

    def _read_tasks(self) -> None:
        """Look far enough ahead to tell whether there will be cores to spare."""
        cores = self.runner.cores
        while len(self.waiting) <= cores and len(self.finished) < RESULTS_AHEAD * cores:
            if (entry := next(self.unread, None)) is None:
                return
            number, task = entry
            if not self.store or (stored := self._stored(self.store, task)) is None:
                self.waiting.append(entry)
            else:
                self.finished[number] = stored

    def _stored(self, store: Store, task: Task) -> Result | None:
        key = self.job.key(task)
        if (record := store.find(key, self.job.timeout(task))) is None:
            return None
        try:
            return self.job.restore(task, record)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{store.path}: the row of task {key} is damaged: {error}") from None
