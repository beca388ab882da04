"""Messages in the words of whoever called: `--rotate -3:3` in a shell, and `rotate=(-3, 3)` in Python.

Every error and note in the package is written with the command line's spellings. The public functions carry
`python_words`, which rewrites those spellings as a message reaches the caller. A user's own text is never
rewritten. That is anything in quotation marks, the call's arguments, and what `keep_verbatim` was given.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from os import PathLike
from os.path import basename
from typing import ParamSpec, TypeVar

from milpverify.errors import InputError

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$))"""
# `--classes` is an option of the `contours` command alone, so Python has no spelling for it.
_FLAG = r"(?<!\S)--(?!classes\b)(?P<name>[a-z][a-z0-9-]*)(?![^\s,;:`])"
_NUMBER = r"(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf|nan)|[A-Z]+(?:\.csv)?)"  # or a placeholder, such as LOW
_CHOICE = r"(?:(?<=minimize |--method )(?!takes|goes)[\w+-]+|xxyy|xyxy)"

_caller: ContextVar[tuple[bool, set[str]]] = ContextVar("caller")
"""Whether the outermost call came from Python, and the texts of the user's that are known so far."""


def flag(keyword: str) -> str:
    """The command line's spelling of a Python keyword."""
    return "--" + keyword.replace("_", "-")


@contextmanager
def addressing(python: bool) -> Iterator[None]:
    """Word the errors and notes of this block for Python or for a shell, unless an outer block decides."""
    token = _caller.set(_caller.get((python, set())))
    try:
        yield
    except InputError as error:
        error.args = (reworded(str(error)),)
        raise
    finally:
        _caller.reset(token)


def python_words(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Make a public function speak of keywords where its messages name command-line options."""

    @wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        with addressing(python=True):
            keep_verbatim([*arguments, *keywords.values()])
            return function(*arguments, **keywords)

    return call


def keep_verbatim(values: Iterable[object]) -> None:
    """Note the texts and paths among these values, since a message may repeat them without quotes."""
    _, texts = _caller.get((False, set()))
    for value in values:
        if isinstance(value, str | PathLike):
            texts |= {str(value), basename(str(value))} - {""}
        elif isinstance(value, list | tuple) and value and isinstance(value[0], str | PathLike):
            keep_verbatim(value)


def reworded(message: str) -> str:
    """The message as the present caller should read it."""
    python, texts = _caller.get((False, set()))
    if not python:
        return message
    own = [re.escape(text) for text in sorted(texts, key=len, reverse=True) if text in message]
    value = rf"(?P<text>{'|'.join([*own, _CHOICE])})|(?P<low>{_NUMBER}):(?P<high>{_NUMBER})"
    option = rf"{_FLAG}(?: (?:{value}|(?P<literal>{_QUOTED}|{_NUMBER}))(?![\w']))?"
    # An option inside the user's text is not seen, because that text is matched first and as a whole.
    kept = [text for text in own if re.escape("--") in text]
    return re.sub("|".join([*kept, _QUOTED, option]), _keyword, message)


def _keyword(match: re.Match[str]) -> str:
    if match["name"] is None:
        return match[0]
    name = match["name"].replace("-", "_")
    if match["text"]:
        return f"{name}='{match['text']}'"
    if match["low"]:
        return f"{name}=({match['low']}, {match['high']})"
    if match.string.startswith(":", match.end()) and not match["literal"]:
        return name
    return f"{name}={match['literal'] or ('True' if name == 'box' else '')}"


def _reword_note(record: logging.LogRecord) -> bool:
    record.msg, record.args = reworded(record.getMessage()), ()
    return True


logging.getLogger("milpverify").addFilter(_reword_note)
