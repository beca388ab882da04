"""Other programs on the same cores as us, with their time and memory measured."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from milpverify.errors import InputError
from milpverify.records import Record


@contextmanager
def pinned(cores: int, first: int = 0) -> Iterator[None]:
    """Keep this thread, and all that it starts, to some of the cores that it may use."""
    if not hasattr(os, "sched_setaffinity"):
        raise InputError("holding programs to the same cores needs Linux")
    allowed = sorted(os.sched_getaffinity(0))
    if not 0 <= first <= len(allowed) - cores:
        raise InputError(f"cannot use {cores} cores from core {first} on: there are {len(allowed)}")
    os.sched_setaffinity(0, allowed[first : first + cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def filled(words: Sequence[str], **values: object) -> list[str]:
    """The words with these {placeholders} filled in, and any others left."""
    return [re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), word) for word in words]


@dataclass(frozen=True)
class Meter:
    """Run `command`, and then read what the program printed and used."""

    folder: Path

    def command(self, words: Sequence[str], seconds: float) -> tuple[str, ...]:
        script = Path(__file__).with_name("meter.py")
        return (sys.executable, "-I", "-S", str(script), str(self.folder), str(seconds), *words)

    def output(self) -> str:
        return (self.folder / "output").read_text(encoding="utf-8-sig", errors="replace")

    def usage(self) -> Record:
        """`memory_mb` is the peak of the program's largest process."""
        path = self.folder / "usage.json"
        if not path.exists():
            return {"process_seconds": None, "memory_mb": None, "stopped": False}
        return json.loads(path.read_text(encoding="utf-8"))


@contextmanager
def metered() -> Iterator[Meter]:
    with TemporaryDirectory(prefix="meter-") as folder:
        yield Meter(Path(folder))


def worker_memory() -> float | None:
    """The peak so far, in megabytes, of the largest process that this one has started and that still runs."""
    peaks = []
    for child in psutil.Process().children():
        with suppress(OSError):
            status = Path(f"/proc/{child.pid}/status").read_text(encoding="utf-8")
            peaks += [int(kilobytes) / 1024 for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status)]
    return max(peaks, default=None)
