"""Keeps the compiling of kernels off a worker's clock."""

import threading
from collections.abc import Callable
from typing import Any

from numba.core import event

from milpverify import clock


class Stopwatch(event.Listener):  # type: ignore[misc]
    """Calls `report` with None as the clock stops, and then with how long it stood."""

    def __init__(self, report: Callable[[float | None], None]) -> None:
        self._report, self._lock, self._compilers = report, threading.Lock(), 0
        event.register("numba:compiler_lock", self)

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._compilers += 1
            if self._compilers == 1:
                clock.stop()
                self._report(None)

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._compilers -= 1
            if self._compilers == 0:
                self._report(clock.resume())
