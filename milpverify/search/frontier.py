"""A stack of open subproblems, worked off depth first by one or more threads."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from milpverify import clock
from milpverify.bounding.evidence import Evidence
from milpverify.reasons import Reason

Item = TypeVar("Item")
Part = TypeVar("Part", covariant=True)

ALONE = 0.03  # seconds before further threads join, since most searches are over by then


@dataclass(frozen=True)
class Closed:
    """The cell holds no violation."""

    evidence: Evidence


@dataclass(frozen=True)
class Split(Generic[Part]):
    """Every violation in the cell lies in one of these cells. The last is searched next."""

    cells: Sequence[Part]


@dataclass(frozen=True)
class Undecided:
    """The cell can be neither emptied nor shown to hold a witness, so the search can prove nothing."""

    reason: Reason
    detail: str = ""


Step: TypeAlias = Closed | Split[Item] | Undecided
"""What one step of a search makes of a cell."""


class Frontier(Generic[Item]):
    """It keeps no reference to its owner, so that an abandoned search frees its cells at once.

    An empty frontier is a proof only if no cell was left `undecided`.
    """

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self.undecided: Undecided | None = None
        self._busy, self._failed = 0, False
        self._changed = threading.Condition()

    def run(self, expand: Callable[[Item], Step[Item]], threads: int, stop: Callable[[], bool]) -> bool:
        """Work until the stack is empty, which gives True, or until `stop`. It may be run again."""
        joined = clock.now() + ALONE
        self._work(expand, lambda: stop() or (threads > 1 and clock.now() > joined))
        if threads > 1 and self.items and not stop():
            with ThreadPoolExecutor(threads - 1) as pool:
                others = [pool.submit(self._work, expand, stop) for _ in range(threads - 1)]
                self._work(expand, stop)
                for other in others:
                    other.result()
        return not self.items

    def _work(self, expand: Callable[[Item], Step[Item]], stop: Callable[[], bool]) -> None:
        try:
            while not stop():
                with self._changed:
                    self._changed.wait_for(lambda: self.items or not self._busy or self._failed)
                    if self._failed or not self.items:
                        return
                    item = self.items.pop()
                    self._busy += 1
                step = expand(item)
                with self._changed:
                    if isinstance(step, Split):
                        self.items.extend(step.cells)
                    elif isinstance(step, Undecided):
                        self.undecided = step
                    self._busy -= 1
                    self._changed.notify_all()
        except BaseException:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            raise
