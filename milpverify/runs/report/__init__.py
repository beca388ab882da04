"""Stored runs as one HTML page that needs nothing beside it."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from milpverify.errors import InputError
from milpverify.wording import python_words


@python_words
def write_report(
    results: Iterable[str | PathLike[str]] | str | PathLike[str], out: str | PathLike[str]
) -> None:
    """Write the report on one or several files that `--out` stored."""
    from milpverify.runs.report.page import render
    from milpverify.runs.report.stored import read_runs

    paths = [Path(path) for path in ([results] if isinstance(results, str | PathLike) else results)]
    target = Path(out)
    if not paths:
        raise InputError("a report needs at least one file of results")
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target}: a report is an HTML page, so its name must end in .html")
    page = render(read_runs(paths))
    try:
        target.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"{target}: cannot write the report: {error.strerror}") from None
