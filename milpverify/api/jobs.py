"""From options to a run on the workers: what the jobs of all commands share."""

from collections.abc import Callable, Generator, Iterable

from milpverify.api.options import METHODS, SETTINGS, Options, option
from milpverify.errors import InputError
from milpverify.problem import Settings
from milpverify.records import Record
from milpverify.store.files import Run, Store
from milpverify.workers.execute import execute
from milpverify.workers.job import Job, Result, Task


class SearchJob(Job[Task, Result]):
    """A job that runs the search, whose code is loaded before the first task's clock starts."""

    def prepare(self) -> None:
        from milpverify.search.warm_up import warm_up

        warm_up()


def make_settings(command: str, options: Options) -> Settings:
    """The settings of a search, without the deadline and threads that each task is given later."""
    if (method := option(options, "method")) not in METHODS[command]:
        raise InputError(f"--method {method} is no method of {command}; use {', '.join(METHODS[command])}")
    return Settings(**{name: option(options, name) for name in SETTINGS})


def describe_settings(settings: Settings) -> Record:
    """The settings that a stored run must share with one that resumes it.

    A run names `semidefinite` only if that is off, as `milpverify/1` began without it.
    """
    return {
        name: getattr(settings, name)
        for name in SETTINGS
        if name != "semidefinite" or not settings.semidefinite
    }


def run_job(
    job: Job[Task, Result],
    tasks: Iterable[Task],
    settings: Settings,
    options: Options,
    describe: Callable[[], Run] | None = None,
) -> Generator[Result, None, None]:
    """Each task's result, in order. `describe` hashes the inputs, so it is called only for a stored run."""
    store = Store(options["out"], describe()) if describe and "out" in options else None
    return execute(job, tasks, option(options, "workers"), option(options, "scheduler"), store, settings)
