"""A stack of open subproblems, worked off depth first by one or more threads."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")

ALONE = 0.03  # seconds before further threads join, since most searches are over by then


class Frontier(Generic[Item]):
    """It keeps no reference to its owner, so that an abandoned search frees its cells at once."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self._busy, self._failed = 0, False
        self._changed = threading.Condition()

    def run(self, expand: Callable[[Item], list[Item]], threads: int, stop: Callable[[], bool]) -> bool:
        """Work until the stack is empty, which gives True, or until `stop`. It may be run again.

        `expand` turns one item into those that replace it; the last of them is taken next.
        """
        joined = time.monotonic() + ALONE
        self._work(expand, lambda: stop() or (threads > 1 and time.monotonic() > joined))
        if threads > 1 and self.items and not stop():
            with ThreadPoolExecutor(threads - 1) as pool:
                others = [pool.submit(self._work, expand, stop) for _ in range(threads - 1)]
                self._work(expand, stop)
                for other in others:
                    other.result()
        return not self.items

    def _work(self, expand: Callable[[Item], list[Item]], stop: Callable[[], bool]) -> None:
        try:
            while not stop():
                with self._changed:
                    self._changed.wait_for(lambda: self.items or not self._busy or self._failed)
                    if self._failed or not self.items:
                        return
                    item = self.items.pop()
                    self._busy += 1
                children = expand(item)
                with self._changed:
                    self.items.extend(children)
                    self._busy -= 1
                    self._changed.notify_all()
        except BaseException:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            raise
