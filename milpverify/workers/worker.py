"""The program that a worker runs.

It receives ("preload", *modules), ("job", folder, path, environment, parcel) and ("task", parcel, seconds,
threads). For a task it sends "started", then any number of "progress", "compiling" and "cache miss". It ends
with "done" and the result, "failed" and the cause, or "raise" and an exception that ends the whole run.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NoReturn

from milpverify import clock, compiling
from milpverify.errors import InputError
from milpverify.streams import write_all
from milpverify.workers import wire


class _Session:
    def __init__(self, outgoing: IO[bytes]) -> None:
        self.outgoing = outgoing
        self.lock = threading.Lock()
        self.networks: dict[int, Any] = {}
        self.fresh = True

    def send(self, *message: Any) -> None:
        data = wire.encode(*message)
        with self.lock:
            try:
                write_all(self.outgoing, data)
            except OSError:
                _leave()

    def preload(self, *modules: str) -> None:
        with suppress(Exception):  # a job will meet the same fault, and can report it
            for module in modules:
                import_module(module)

    def job(self, folder: str, path: list[str], environment: dict[str, str], parcel: Any) -> None:
        # The parent may have moved, or changed its paths, since this worker started.
        os.chdir(folder)
        sys.path[:] = path
        os.environ.update(environment)
        self.current, self.settings = self._unpack(parcel)
        self.current.prepare()
        if self.fresh:
            from milpverify.workers.stopwatch import Stopwatch

            Stopwatch(lambda stood: self.send("compiling", stood))
            # Python delays full collections in proportion to the objects that it tracks. With those of
            # the libraries set aside, the arrays in a search's reference cycles are freed promptly.
            gc.freeze()
            gc.collect()
            self.fresh = False

    def task(self, parcel: Any, seconds: float, threads: int) -> None:
        task = self._unpack(parcel)
        self.send("started")
        settings = replace(
            self.settings,
            deadline=clock.now() + seconds,
            threads=threads,
            progress=lambda outcome: self.send("progress", outcome),
        )
        try:
            result = self.current.solve(task, settings)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            self.send("failed", _describe(error))
        else:
            self.send("done", result)

    def _unpack(self, parcel: Any) -> Any:
        from milpverify.workers.parcels import unpack

        return unpack(parcel, self.networks)


def main() -> NoReturn:
    signal.signal(signal.SIGINT, lambda *_: None)
    with suppress(OSError):  # when memory runs out, Linux should pick a worker and spare the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    incoming, outgoing = _take_pipes()
    messages: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, messages), daemon=True).start()
    session = _Session(outgoing)
    with compiling.listening(lambda: session.send("cache miss")):
        _serve(session, messages)


def _serve(session: _Session, messages: SimpleQueue[tuple[Any, ...]]) -> NoReturn:
    while True:
        kind, *arguments = messages.get()
        try:
            getattr(session, kind)(*arguments)
        except InputError as error:
            session.send("raise", InputError(str(error)))
        except MemoryError:
            session.send("failed", "out of memory")
        except Exception:
            session.send("raise", RuntimeError(f"in a worker:\n{traceback.format_exc()}"))


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes off standard input and output, where a solver's chatter would corrupt them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    try:
        outgoing.write(wire.GREETING)
    except OSError:
        _leave()
    return incoming, outgoing


def _listen(incoming: IO[bytes], messages: SimpleQueue[tuple[Any, ...]]) -> None:
    """The pipe closes when the parent hangs up or dies, however it dies."""
    try:
        while True:
            messages.put(wire.receive(incoming))
    finally:
        _leave()


def _leave() -> NoReturn:
    try:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(0)


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text}"
