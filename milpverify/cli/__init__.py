"""The `milpverify` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import io
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from milpverify import __version__, compiling
from milpverify.errors import InputError
from milpverify.folders import house_matplotlib
from milpverify.wording import addressing

COMMANDS = {
    "inspect": "show a network's layers, sizes and ReLU counts",
    "certify": "prove that no input in a region round each sample changes its class",
    "attack": "find the cheapest change to each sample that changes its class",
    "verify": "decide a VNN-LIB property, or a list of them",
    "bounds": "find the range of each output over a property's inputs",
    "crosscheck": "check the claims of another verifier or attack",
    "contours": "turn images into a table of contours",
    "export": "write a certify or attack query as LP, MPS or VNN-LIB",
    "scaling": "measure solving time against depth and width",
    "report": "turn saved results into one HTML page",
    "supports": "say which parts of VNN-LIB 2.0 and ONNX are supported",
}

BAD_INPUT = 2
# What a shell reports for a process ended by SIGINT and by SIGPIPE.
INTERRUPTED = 130
BROKEN_PIPE = 141

COMPILING = "compiling the kernels for this machine, which takes 15 seconds or so on a first run"

NEGATIVE_VALUE = re.compile(r"-(\.?\d|inf|nan|[XY]_)", re.IGNORECASE)


class Parser(argparse.ArgumentParser):
    """Reports a usage error like any other bad input, in one line."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    if sys.stdout is None:
        return _complain("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may not fit the locale's encoding
    try:
        status = _dispatch(_attach_negatives(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except InputError as error:
        return _complain(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        return _complain(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        return _complain("out of memory")
    except KeyboardInterrupt:
        warn("interrupted")
        return INTERRUPTED
    return status


def _dispatch(words: list[str]) -> int:
    parser = Parser(
        prog="milpverify",
        description="Exact verification and minimal attacks for piecewise-linear neural networks.",
        epilog="`milpverify COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"milpverify {__version__}")
    parser.add_argument(
        "--name", action="version", version="milpverify", help="show the name, for VNN-LIB 2.0"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if not words:
        parser.error(f"name a command: {', '.join(COMMANDS)}")
    if words[0] not in COMMANDS:
        parser.parse_args(words)
        parser.error("the command comes first")

    name = words[0]
    command = import_module(f"{__name__}.{name}")
    parser = Parser(prog=f"milpverify {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    args = parser.parse_intermixed_args(words[1:])
    if "numpy" not in sys.modules:
        from milpverify.workers.pool import ONE_THREAD

        # BLAS starts its threads as it loads. Workers are given theirs task by task.
        os.environ.update(ONE_THREAD)
    house_matplotlib()
    with addressing(python=False), compiling.listening(_saying_once(COMPILING)):
        status: int = command.run(args)
    return status


def _saying_once(message: str) -> Callable[[], None]:
    """A function that prints the message on its first call, whichever thread makes that."""
    first = threading.Lock()

    def say() -> None:
        if first.acquire(blocking=False) and sys.stderr is not None:
            with suppress(OSError):  # a notice that cannot be shown must not cost the answer
                warn(message)

    return say


def _attach_negatives(words: Sequence[str]) -> list[str]:
    """Turn `--rotate -3:3` into `--rotate=-3:3`, since argparse takes `-3:3` for an option."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and NEGATIVE_VALUE.match(word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def printable(text: str) -> str:
    """Text on one line, with the control characters that a terminal would obey spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def warn(text: str) -> None:
    print(f"milpverify: {printable(text)}", file=sys.stderr, flush=True)


def _complain(message: str) -> int:
    warn(" ".join(message.splitlines()))
    return BAD_INPUT
