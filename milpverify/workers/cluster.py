"""Run tasks on a dask.distributed cluster.

Each dask task drives a `LocalRunner` on the machine where it lands, so deadlines are as hard, and
crashes as contained, as they are locally. Files travel inside the tasks.
"""

import logging
import pickle
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from milpverify import compiling
from milpverify.errors import InputError
from milpverify.problem import Outcome, Settings
from milpverify.reasons import Reason
from milpverify.store.files import digest, versions
from milpverify.workers import parcels
from milpverify.workers.job import Job, Stopped
from milpverify.workers.local import TICK_SECONDS, LocalRunner

try:
    import distributed
    from distributed.utils import silence_logging_cmgr
except ImportError:
    raise InputError("--scheduler needs dask: pip install 'milpverify[cluster]'") from None

CONNECT_SECONDS = 5
"""A scheduler that is up answers at once. Dask's own half minute looks like a hang."""

NEWS_SECONDS = 1.0
"""How often the scheduler is asked for its size, and at most how often a task sends its progress."""


class ClusterRunner:
    """A `Runner` with one task for each thread of the cluster, or at most `limit`."""

    def __init__(self, job: Job[Any, Any], settings: Settings, address: str, limit: int | None) -> None:
        self.job, self.address, self.limit = job, address, limit
        self.cores = 1
        self._name = f"milpverify-{uuid.uuid4().hex}"
        self._futures: dict[int, Any] = {}
        self._heard: dict[int, Stopped] = {}
        self._done: SimpleQueue[int] = SimpleQueue()
        self._first = True
        shipped = _ship((job, settings))
        try:
            with silence_logging_cmgr(logging.CRITICAL):
                self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {address}: no dask scheduler answers: {_line(error)}") from None
        # The client logs a lost connection from its own thread, but the user should see only our error.
        # So its log is silenced until `close`, which ends that thread.
        self._quiet = ExitStack()
        self._quiet.enter_context(silence_logging_cmgr(logging.CRITICAL))
        with self._connected():
            self._client.subscribe_topic(self._name, self._hear)
            # As a task and not scattered data, the job outlives the worker that first held it.
            self._job = self._submit("job", bytes, shipped)
            if not self._count_cores():
                logging.getLogger("milpverify").warning(
                    "--scheduler %s: waiting for workers to join", address
                )

    def has_room(self) -> bool:
        return len(self._futures) < self.cores

    def start(self, number: int, task: Any, waiting: int) -> None:
        threads = self.cores if self._first and waiting == 1 else 1
        self._first = False
        details = self._name, number, threads, versions().get("milpverify")
        with self._connected():
            self._futures[number] = self._submit(number, _solve, self._job, _ship(task), *details)
        self._futures[number].add_done_callback(lambda _: self._done.put(number))

    def collect(self, wait: bool) -> dict[int, Any]:
        with self._connected():
            if time.monotonic() - self._counted > NEWS_SECONDS:
                self._count_cores()
            try:
                number = self._done.get(timeout=TICK_SECONDS if wait else 0.0)
            except Empty:
                return {}
            return {number: self._ending(number)}

    def close(self) -> dict[int, Stopped]:
        heard = {number: self._heard[number] for number in self._futures if number in self._heard}
        self._futures.clear()
        with self._quiet, suppress(OSError):
            self._client.close(timeout=1)  # the scheduler cancels the tasks of a client that has left
        return heard

    def _submit(self, name: int | str, *call: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(*call, key=f"{self._name}-{name}")

    def _ending(self, number: int) -> Any:
        future, known = self._futures.pop(number), self._heard.pop(number, Stopped(Outcome(), 0.0))
        if future.status == "error":
            error = future.exception()
            if isinstance(error, distributed.KilledWorker):
                return known.because(Reason.WORKER_LOST, "each dask worker that took this task died")
            if isinstance(error, InputError):
                raise error
        return pickle.loads(future.result())

    def _hear(self, event: tuple[float, bytes]) -> None:
        number, stopped = pickle.loads(event[1])
        if stopped is None:
            compiling.announce()
        elif number in self._futures:
            self._heard[number] = stopped

    def _count_cores(self) -> int:
        """Workers may join and leave during a run."""
        threads = int(sum(self._client.nthreads().values()))
        self.cores, self._counted = max(1, min(threads, self.limit or threads)), time.monotonic()
        return threads

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (InputError, KeyboardInterrupt, GeneratorExit):  # The last is a Ctrl-C on the way in.
            raise
        except BaseException as error:  # dask reports a lost scheduler in many ways, cancellation among them
            self.close()
            raise InputError(f"--scheduler {self.address}: the cluster failed: {_line(error)}") from error


def _solve(job: bytes, task: bytes, name: str, number: int, threads: int, version: str | None) -> bytes:
    """On a dask worker: the task's result or `Stopped`, pickled here so that dask need not know its type."""
    worker: Any = distributed.get_worker()
    if (here := versions().get("milpverify")) != version:
        raise InputError(f"--scheduler: worker {worker.address} has milpverify {here}, not {version}")
    state = worker.state.tasks[worker.get_current_task()]
    (current, settings), _ = _receive_job(job, worker.local_directory)
    received, folder = _receive(task, worker.local_directory)

    def tell(news: Stopped | None = None) -> None:
        """Send the client the task's progress, or None when a kernel is being compiled."""
        worker.log_event(name, pickle.dumps((number, news)))

    with folder, closing(LocalRunner(current, settings, min(threads, worker.state.nthreads), tell)) as runner:
        runner.start(number, received, 1)
        told, when = None, -NEWS_SECONDS
        while not (ended := runner.collect(wait=True)) and state.state != "cancelled":
            news = runner.progress().get(number)
            if news and news.outcome is not told and time.monotonic() - when > NEWS_SECONDS:
                tell(news)
                told, when = news.outcome, time.monotonic()
    return pickle.dumps(ended.get(number))


def _ship(value: object) -> bytes:
    """A pickle in which each path of a file is replaced by the file's name and content."""
    return parcels.dumps(value, _file_at)


def _file_at(path: object) -> tuple[str, bytes] | None:
    try:
        return (path.name, path.read_bytes()) if isinstance(path, Path) and path.is_file() else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _receive(data: bytes, scratch: str) -> tuple[Any, TemporaryDirectory[str]]:
    """What was shipped, and the folder of its files, which last as long as that object."""
    folder = TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)

    def written(file: tuple[str, bytes]) -> Path:
        name, content = file
        path = Path(folder.name, digest(content), name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    return parcels.loads(data, written), folder


_receive_job = lru_cache(maxsize=4)(_receive)
"""Keeps a job's network the same object from task to task, so that its process receives it once."""


def _line(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
