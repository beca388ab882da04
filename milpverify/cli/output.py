"""What commands print: styled tables and a progress bar in a terminal, plain text in a pipe, or JSON."""

import argparse
import json
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from milpverify.cli import printable

if TYPE_CHECKING:
    from rich.console import Console

Record = Mapping[str, Any]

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
# Rows are printed as they finish, so a column's width is fixed before its cells are seen.
WIDTHS = {"row": 4, "status": 13, "lower": 10, "upper": 10, "tpc": 8, "ppi": 6, "seconds": 7}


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

    _write([(json.dumps(plain(dict(record)), allow_nan=False), "")], sys.stdout)


def say(text: str, args: argparse.Namespace | None = None, style: str = "") -> None:
    """Print a line for people: on standard error if `--json` has claimed standard output."""
    _write([(printable(text), style)], sys.stderr if getattr(args, "json", False) else sys.stdout)


def stream(
    records: Iterable[Record],
    args: argparse.Namespace,
    widths: Mapping[str, int] | Sequence[str],
    total: int | None = None,
    cells: Callable[[Record], Sequence[Any]] | None = None,
) -> Iterator[Record]:
    """Pass the records on, printing each as JSON or as a row of the named columns, above a progress bar.

    `cells` gives a record's row, by default its values under the columns' names.
    """
    if not isinstance(widths, Mapping):
        widths = {name: WIDTHS.get(name, 0) for name in widths}
    table = Table(widths)
    with progress(total) as advance:
        for record in records:
            if args.json:
                show_json(record)
            else:
                table.add(cells(record) if cells else [_default_cell(record, name) for name in widths])
            advance()
            yield record


def _default_cell(record: Record, name: str) -> Any:
    value = record.get(name)
    if name == "seconds" and value is not None:
        return f"{value:.3f}"
    return value or "" if name == "reason" else value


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
def progress(total: int | None, title: str = "solving") -> Iterator[Callable[[], None]]:
    """Show a bar on standard error if that is a terminal. Gives the function that advances it."""
    # What goes into a pipe often comes out on the same screen, where it would run into the bar.
    if not sys.stderr.isatty() or stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        yield lambda: None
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
        yield lambda: bar.advance(task)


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
