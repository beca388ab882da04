"""Keeps the compiling of kernels off a worker's clock.

Kernels compile, or load from their cache, when first called, which is in the middle of a search. Every
deadline is a time on `time.monotonic`, so in a worker, and only there, that clock stands still meanwhile.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from numba.core import event


class Stopwatch:
    """Once installed, calls `report` with None as the clock stops, and then with how long it stood."""

    def __init__(self, report: Callable[[float | None], None]) -> None:
        self._report, self._real = report, time.monotonic
        self._lock = threading.Lock()
        self._compilers = 0
        self._state: tuple[float, float | None] = (0.0, None)  # seconds left out, and when it stopped

    def install(self) -> None:
        methods = {"on_start": self._stop, "on_end": self._go}
        event.register("numba:compiler_lock", type("Listener", (event.Listener,), methods)())
        time.monotonic = self.now

    def now(self) -> float:
        left_out, stopped = self._state
        return (self._real() if stopped is None else stopped) - left_out

    def catch_up(self) -> None:
        """Between tasks, agree with the real clock again."""
        with self._lock:
            self._state = (0.0, self._state[1])

    def _stop(self, _: Any) -> None:
        with self._lock:
            self._compilers += 1
            if self._compilers == 1:
                self._state = (self._state[0], self._real())
                self._report(None)

    def _go(self, _: Any) -> None:
        with self._lock:
            self._compilers -= 1
            left_out, stopped = self._state
            if not self._compilers and stopped is not None:
                stood = self._real() - stopped
                self._state = (left_out + stood, None)
                self._report(stood)
