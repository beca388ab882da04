"""What a command hands to the workers."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from milpverify.problem import Outcome, Settings
from milpverify.results import Record as Record

Task = TypeVar("Task", contravariant=True)
Result = TypeVar("Result")

INTERRUPTED = "interrupted"
"""The reason of a task that Ctrl-C stopped."""

LOST = "worker lost"
"""Starts the reason of a task whose worker crashed or ran out of memory. Resuming tries it again."""


class Job(Protocol[Task, Result]):
    """The same question, asked of many tasks. Jobs, tasks and results are pickled.

    A `Network` anywhere inside a job or task travels to a worker once. On a cluster, a `Path`
    there arrives as the path of a copy of the file.
    """

    def prepare(self) -> None:
        """In the worker, before the job's first task and outside its clock: load what `solve` needs."""

    def solve(self, task: Task, settings: Settings) -> Result:
        """In the worker. Tell `settings.progress` what should survive if the worker does not."""

    def timeout(self, task: Task) -> float:
        """The seconds that the task may take."""

    def salvage(self, task: Task, outcome: Outcome, seconds: float) -> Result:
        """The result of a task that was stopped, from the progress heard and `outcome.reason`."""

    def key(self, task: Task) -> int:
        """The task's place in its file, by which a stored run knows it."""

    def record(self, task: Task, result: Result) -> Record:
        """What to store. With a `witness`, add the original as `sample` so that reports can draw both."""

    def restore(self, task: Task, record: Record) -> Result:
        """The result that `record` stored. Fields that were None may be absent."""


@dataclass(frozen=True)
class Stopped:
    """A task that gave no result: the last progress heard, with the reason, and how long it ran."""

    outcome: Outcome
    seconds: float

    def because(self, reason: str) -> "Stopped":
        return Stopped(replace(self.outcome, proved=False, reason=reason), self.seconds)


class Runner(Protocol):
    """Somewhere to run one job's tasks, each known by a number."""

    @property
    def cores(self) -> int:
        """How many cores it has."""

    def has_room(self) -> bool: ...

    def start(self, number: int, task: Any, waiting: int) -> None:
        """Start a task. `waiting` counts it and those that will follow, up to `cores` at least."""

    def collect(self, wait: bool) -> dict[int, Any]:
        """The results, or `Stopped`, of tasks that have ended. Waits a moment at most."""

    def close(self) -> dict[int, Stopped]:
        """Stop, and return what is known of the tasks that had begun."""
