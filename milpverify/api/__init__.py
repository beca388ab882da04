"""The Python interface. The command line is a thin layer over it."""

from milpverify.workers import pool


def start_worker() -> None:
    """Have a worker import the search. Call this before any heavy import, so that the two overlap."""
    pool.start_early("milpverify.search.warm_up", "milpverify.witness.replay")
