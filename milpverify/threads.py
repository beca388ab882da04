"""Work that several threads share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def in_threads(work: Callable[[], None], threads: int) -> None:
    """Call `work` in this many threads, of which the caller's is one, and wait for all."""
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()
