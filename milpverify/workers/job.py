"""What a command hands to the workers."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar, cast

from milpverify.problem import Outcome, Settings
from milpverify.reasons import Reason
from milpverify.records import Record

Task = TypeVar("Task", contravariant=True)
Result = TypeVar("Result")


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
        """The result of a task that was stopped, from the last progress that it reported."""

    def key(self, task: Any) -> int:
        """The task's place in its file, by which a stored run knows it."""
        return int(task.key)

    def record(self, task: Task, result: Result) -> Record:
        """What to store. With a `witness`, add the original as `sample` so that reports can draw both."""
        return dict(cast(Any, result).record())

    def restore(self, task: Task, record: Record) -> Result:
        """The result that `record` stored, without fields that were None. Only a stored job needs this."""
        raise TypeError(f"the results of a {type(self).__name__} are not stored")


@dataclass(frozen=True)
class Stopped:
    """A task that gave no result: its last report of progress, with the reason, and how long it ran."""

    outcome: Outcome
    seconds: float

    def because(self, reason: Reason, detail: str = "") -> "Stopped":
        return Stopped(replace(self.outcome, proved=False, reason=reason, detail=detail), self.seconds)


class Runner(Protocol):
    """Somewhere to run one job's tasks, each known by a number."""

    @property
    def cores(self) -> int:
        """How many cores it has."""

    def has_room(self) -> bool: ...

    def start(self, number: int, task: Any, waiting: int) -> None:
        """Start a task. `waiting` counts it and those that follow; counting may stop beyond `cores`."""

    def collect(self, wait: bool) -> dict[int, Any]:
        """The results, or `Stopped`, of tasks that have ended. Waits a moment at most."""

    def close(self) -> dict[int, Stopped]:
        """Stop, and return what is known of the tasks that had begun."""
