"""Text files in and out, with every failure as one line that names the file."""

import gzip
import logging
import zlib
from pathlib import Path

from milpverify.errors import InputError


def read_text(path: str | Path, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, which may be gzipped."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text: str = file.read(limit + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > limit:
        raise InputError(f"{path}: over {limit >> 20} MB of text, which is the limit")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; is it the right file, and saved as UTF-8?")
    return text


def note(message: str) -> None:
    """Say how a file was read where it left something open. Unless logging is set up, this goes to stderr."""
    logging.getLogger("milpverify").warning("note: %s", message)


def write_text(path: str | Path, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
