"""The clock of all deadlines and solving times. In a worker it stands still while a kernel compiles.

Kernels compile, or load from their cache, when first called, which may be in the middle of a search.
"""

import time
from typing import NamedTuple


class _State(NamedTuple):
    left_out: float = 0.0
    stopped_at: float | None = None


_state = _State()


def now() -> float:
    """Seconds on `time.monotonic`, less those for which the clock has stood."""
    left_out, stopped_at = _state
    return (time.monotonic() if stopped_at is None else stopped_at) - left_out


def stop() -> None:
    global _state
    _state = _State(_state.left_out, time.monotonic())


def resume() -> float:
    """Let the clock run again, and say how long it stood."""
    global _state
    stood = time.monotonic() - _state.left_out - now()
    _state = _State(_state.left_out + stood)
    return stood
