"""The branch and bound under every search: open cells, worked off by one or more threads."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from milpverify import clock, tuning
from milpverify.bounding.methods import Evidence
from milpverify.reasons import Reason
from milpverify.threads import in_threads

Item = TypeVar("Item")
Part = TypeVar("Part", covariant=True)


@dataclass(frozen=True)
class Closed:
    """The cell holds no violation."""

    evidence: Evidence


@dataclass(frozen=True)
class Split(Generic[Part]):
    """Every violation in the cell lies in one of these cells. The last is searched next."""

    cells: Sequence[Part]


class Undecided(NamedTuple):
    """The cell can be neither emptied nor shown to hold a witness, so the search can prove nothing."""

    reason: Reason
    detail: str = ""


Step: TypeAlias = Closed | Split[Item] | Undecided
"""What one step of a search makes of a cell."""


class Frontier(Generic[Item]):
    """A stack of cells, so the search is depth first. A subclass may `_take` them in another order.

    An empty frontier is a proof only if no cell was left `undecided`. It keeps no reference to its owner, so
    that an abandoned search frees its cells at once.
    """

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self.in_hand: dict[int, Item] = {}  # the item that each busy thread is working on
        self.undecided: Undecided | None = None
        self.given_up, self._failed = 0, False
        self._changed = threading.Condition()

    @property
    def wanted(self) -> int:
        """How many threads could be kept busy just now."""
        return len(self.items) + len(self.in_hand)

    def run(self, expand: Callable[[Item], Step[Item]], threads: int, stop: Callable[[], bool]) -> bool:
        """Work until the stack is empty, which gives True, or until `stop`. It may be run again."""
        joined = clock.now() + tuning.SOLO_SECONDS
        self._work(expand, lambda: stop() or (threads > 1 and clock.now() > joined))
        if threads > 1 and self.items and not stop():
            in_threads(lambda: self._work(expand, stop), threads)
        return not self.items

    def give_up(self, doubt: Undecided, cells: int = 1) -> None:
        with self._changed:
            self.undecided, self.given_up = doubt, self.given_up + cells

    def _take(self) -> Item:
        """Remove the next item. The lock is held, and there is one."""
        return self.items.pop()

    def _work(self, expand: Callable[[Item], Step[Item]], stop: Callable[[], bool]) -> None:
        try:
            while not stop():
                with self._changed:
                    self._changed.wait_for(lambda: self.items or not self.in_hand or self._failed)
                    if self._failed or not self.items:
                        return
                    item = self.in_hand[threading.get_ident()] = self._take()
                step = expand(item)
                with self._changed:
                    if isinstance(step, Split):
                        self.items.extend(step.cells)
                    elif isinstance(step, Undecided):
                        self.give_up(step)
                    del self.in_hand[threading.get_ident()]
                    self._changed.notify_all()
        except BaseException:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            raise
