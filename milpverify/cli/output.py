"""What commands print: styled tables and a progress bar in a terminal, plain text in a pipe, or JSON."""

import argparse
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from milpverify.cli import printable
from milpverify.records import Record

if TYPE_CHECKING:
    from rich.console import Console

FAILURES = {
    "violated": ("violated", "sat", "misclassified"),
    "unknown": ("unknown", "timeout", "bounded"),
}
STYLES = {
    **dict.fromkeys(("holds", "unsat", "optimal", "none", "confirmed"), "green"),
    **dict.fromkeys(("violated", "sat", "unsound", "spurious"), "red"),
    **dict.fromkeys(("unknown", "timeout", "bounded", "incomplete", "undecided"), "yellow"),
    "misclassified": "magenta",
}
DECIMALS = {"seconds": 3, "ppi": 1}

Item = TypeVar("Item")


def cell(value: Any) -> str:
    """A value as table text."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return " ".join(f"{name}={cell(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ":".join(map(cell, value))
    return printable(str(value))


class Table:
    """Aligned columns on standard output, printed a row at a time under a header."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        self.widths = {name: max(width, len(name)) for name, width in widths.items()}
        self.started = False

    def add(self, values: Sequence[Any]) -> None:
        if not self.started:
            self.started = True
            self._print([(name, "bold") for name in self.widths])
            if sys.stdout.isatty():
                self._print([("─" * width, "dim") for width in self.widths.values()])
        texts = map(cell, values)
        self._print([(text, STYLES.get(text, "")) for text in texts])

    def _print(self, cells: list[tuple[str, str]]) -> None:
        widths = [width + 2 for width in self.widths.values()]
        while len(cells) > 1 and not cells[-1][0]:
            cells.pop()
        parts = [
            (f"{text}  ".ljust(width), style) for (text, style), width in zip(cells, widths, strict=False)
        ]
        _write([*parts[:-1], cells[-1]], sys.stdout)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a whole table, with columns as wide as their cells."""
    texts = [[cell(value) for value in row] for row in rows]
    widths = (max((len(row[column]) for row in texts), default=0) for column in range(len(header)))
    table = Table(dict(zip(header, widths, strict=True)))
    for row in texts:
        table.add(row)


def show_json(record: Record) -> None:
    """Print a record as one line of strict JSON."""
    from milpverify.results import plain

    _write([(json.dumps(plain(record), allow_nan=False), "")], sys.stdout)


def say(text: str, args: argparse.Namespace | None = None, style: str = "") -> None:
    """Print a line for people: on standard error if `--json` has claimed standard output."""
    _write([(printable(text), style)], sys.stderr if getattr(args, "json", False) else sys.stdout)


def stream(
    records: Iterable[Record], args: argparse.Namespace, widths: Mapping[str, int], total: int
) -> Iterator[Record]:
    """Pass the records on, printing each as JSON or as a row of the named columns, above a progress bar.

    Rows are printed as they finish, so each column's width is fixed before its cells are seen.
    """
    table = Table(widths)
    with progress(records, total) as counted:
        for record in counted:
            if args.json:
                show_json(record)
            else:
                table.add([_column(record, name) for name in widths])
            yield record


def _column(record: Record, name: str) -> Any:
    value = record.get("witness_label" if name == "becomes" else name)
    if name == "details":
        return _details(record)
    if name in DECIMALS and (value or name == "seconds"):
        return f"{value:.{DECIMALS[name]}f}"
    return value or "" if name == "reason" else value


def _details(record: Record) -> str:
    if record["status"] == "misclassified":
        return f"predicted {record['predicted']}"
    details = [cell(record[name]) for name in ("parameters", "reason") if record.get(name)]
    return "; ".join(["a tie"] * record.get("note", "").startswith("a tie") + details)


def failures(record: Record) -> set[str]:
    """The kinds of `--fail-on` that a record falls under."""
    kinds = {kind for kind, statuses in FAILURES.items() if record["status"] in statuses}
    return kinds if record.get("witness") is None else kinds | {"violated"}


def exit_status(records: Iterable[Record], args: argparse.Namespace) -> int:
    """Go through all of the records, and give 1 if `--fail-on` names any of them."""
    seen = {kind for record in records for kind in failures(record)}
    return int(not seen.isdisjoint(args.fail_on))


def conclude(records: Iterable[Record], args: argparse.Namespace) -> int:
    """Go through the records, print their summary (also after Ctrl-C), and give the exit status."""
    from milpverify.runs.summary import Summary

    summary, status = Summary(), 0

    def show() -> None:
        if summary.counts.total() > 1 and (not args.json or sys.stderr.isatty()):
            for line in ("", *summary.lines()):
                say(line, args)

    try:
        for record in records:
            summary.add(record)
            status |= exit_status([record], args)
    except KeyboardInterrupt:
        show()
        raise
    show()
    return status


@contextmanager
def progress(items: Iterable[Item], total: int | None, title: str = "solving") -> Iterator[Iterable[Item]]:
    """Show a bar on standard error if that is a terminal. Taking the items advances it."""
    # What goes into a pipe often comes out on the same screen, where it would run into the bar.
    if not sys.stderr.isatty() or stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        yield items
        return
    from rich import progress as bars

    columns = (bars.SpinnerColumn(), title, bars.BarColumn(), bars.MofNCompleteColumn())
    with bars.Progress(
        *columns,
        bars.TimeElapsedColumn(),
        console=_console(sys.stderr),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=total)

        def counted() -> Iterator[Item]:
            for item in items:
                yield item
                bar.advance(task)

        yield counted()


def _write(parts: list[tuple[str, str]], file: TextIO) -> None:
    """Print one line of (text, style) parts. The text is never read as markup."""
    if not file.isatty():
        print("".join(text for text, _ in parts), file=file, flush=True)
        return
    from rich.text import Text

    # The bar's console must print the lines above the bar, to keep the two apart.
    shared = sys.stderr.isatty() and os.path.sameopenfile(file.fileno(), sys.stderr.fileno())
    _console(sys.stderr if shared else file).print(Text.assemble(*parts), soft_wrap=True)


def _console(file: TextIO) -> "Console":
    # While the bar runs, rich puts a proxy in place of standard error.
    return _console_of(getattr(file, "rich_proxied_file", file))


@cache
def _console_of(file: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=file, highlight=False, markup=False, emoji=False)
