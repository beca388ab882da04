"""Running another verifier: without a shell, under a time limit, and leaving no process behind."""

import gzip
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from milpverify.errors import InputError
from milpverify.formats.competition import find_verdicts

MAX_OUTPUT = 256 << 20
"""Bytes that a tool may print before it is stopped, so that it cannot fill the disk."""

_POLL = 0.1
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Answer(NamedTuple):
    """`text` is where a witness may be, and `note` says why there is no verdict."""

    verdict: str
    seconds: float
    text: str = ""
    note: str = ""


@dataclass(frozen=True)
class Tool:
    """A command whose words may hold {onnx}, {vnnlib}, {timeout}, and {result} for a file to write."""

    name: str
    words: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `NAME=COMMAND`, or a command alone, which is named after its program."""
        named = re.fullmatch(r"\s*([^\s=/]+)\s*=(.*)", text, re.DOTALL)
        try:
            words = shlex.split(named[2] if named else text)
        except ValueError as error:
            raise InputError(f"--tool {text!r}: {str(error).lower()}") from None
        used = set(_PLACEHOLDER.findall(" ".join(words)))
        if not {"onnx", "vnnlib"} <= used:
            raise InputError(f"--tool {text!r}: expected NAME=COMMAND with {{onnx}} and {{vnnlib}} in it")
        if operators := {"|", ">", ">>", "<", "&&", "||", ";", "2>&1"}.intersection(words):
            raise InputError(f"--tool {text!r}: no shell runs it, so put {min(operators)!r} in a script")
        program = os.path.expanduser(words[0])
        return cls(named[1] if named else Path(program).name, (program, *words[1:]))

    def check_installed(self) -> None:
        if shutil.which(self.words[0]) is None:
            raise InputError(f"--tool {self.name}: there is no program {self.words[0]!r} that can be run")

    def run(self, onnx: Path, vnnlib: Path, timeout: float) -> Answer:
        with TemporaryDirectory(prefix="milpverify-", ignore_cleanup_errors=True) as scratch:
            log, result = Path(scratch, "output"), Path(scratch, "result.txt")
            values = {
                "onnx": _unzipped(onnx, Path(scratch, "onnx")),
                "vnnlib": _unzipped(vnnlib, Path(scratch, "vnnlib")),
                "timeout": math.ceil(timeout) if timeout < math.inf else 2**31 - 1,
                "result": result,
            }
            words = [_PLACEHOLDER.sub(lambda at: str(values.get(at[1], at[0])), word) for word in self.words]
            started = time.monotonic()
            try:
                status = _run(words, log, started + timeout)
            except OSError as error:
                raise InputError(f"--tool {self.name}: cannot run {words[0]!r}: {error.strerror}") from None
            seconds = time.monotonic() - started
            if log.stat().st_size > MAX_OUTPUT:
                return Answer("error", seconds, note=f"it printed over {MAX_OUTPUT >> 20} MB")
            if status is None:
                return Answer("timeout", seconds)
            written, printed = _read(result), _read(log)
        for text in (written, printed):
            verdicts = find_verdicts(text)
            # Scripts write `unknown` before they start, so with a failing exit status it is no answer.
            if len(verdicts) == 1 and verdicts != ["error"] and not (status and verdicts == ["unknown"]):
                return Answer(verdicts[0], seconds, text)
        last = printed.strip().rpartition("\n")[2][:200]
        return Answer("error", seconds, note=f"it gave no single verdict, and exited with {status}: {last!r}")


def _run(words: list[str], log: Path, deadline: float) -> int | None:
    """The exit status, or None if the command had to be stopped."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        while (remaining := deadline - time.monotonic()) > 0 and log.stat().st_size <= MAX_OUTPUT:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(min(remaining, _POLL))
        return None
    finally:
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _unzipped(path: Path, folder: Path) -> Path:
    """An absolute path, which no program takes for an option, to a file that is not gzipped."""
    if path.suffix.lower() != ".gz":
        return path.absolute()
    folder.mkdir()
    with gzip.open(path) as source, (folder / path.stem).open("wb") as target:
        shutil.copyfileobj(source, target)
    return folder / path.stem


def _read(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_OUTPUT)
    return ""
