"""Run a job over its tasks."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from milpverify.problem import Settings
from milpverify.runs.job import Job, Result, Task
from milpverify.runs.store import Store


def execute(
    job: Job[Task, Result],
    tasks: Iterable[Task],
    workers: int | None = None,
    scheduler: str | None = None,
    store: Store | None = None,
    settings: Settings | None = None,
) -> Iterator[Result]:
    """Yield each task's result, in the order of the tasks."""
    job.prepare()
    for task in tasks:
        yield job.solve(task, replace(settings or Settings(), deadline=time.monotonic() + job.timeout(task)))
