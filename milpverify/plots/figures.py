"""What all pictures share: their files, colours and captions."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from milpverify.errors import InputError
from milpverify.results import SampleResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Destination: TypeAlias = str | PathLike[str]

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MOST_PANELS = 12
SAMPLE, BOX, WITNESS, OPEN = "#1f2937", "#7fb3e0", "#d55e00", "#c9c9c9"


def check_plot(path: Destination, sources: Iterable[Path] = ()) -> None:
    """Refuse a destination before any time is spent on what it should show."""
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in {', '.join(SUFFIXES)}")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")
    if any(path.resolve() == source.resolve() for source in sources):
        raise InputError(f"{path}: this is one of the inputs, and would be overwritten")


@contextmanager
def drawing(path: Destination, width: float, height: float) -> Iterator["Figure"]:
    """A figure of this size in inches, which is saved when the block ends."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Class names are the user's text: no $ starts mathematics, and a missing glyph is no warning.
    style: Any = {"font.size": 9, "axes.titlesize": 9, "text.parse_math": False, "text.usetex": False}
    with rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((width, height), layout="constrained")
        yield figure
        try:
            figure.savefig(Path(path), dpi=130)
        except OSError as error:
            raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def caption(result: SampleResult) -> str:
    """A line about the sample, and a second one about its witness if it has one. A regressor has no class."""
    label = "" if result.label is None else f", class {result.label}"
    title = f"row {result.row}{label}: {result.status}"
    if result.witness is None:
        return title
    cost = getattr(result, "upper", None)
    change = "meets the goal" if result.witness_label is None else f"becomes {result.witness_label}"
    return f"{title}\n{change}" + ("" if cost is None else f" at cost {cost:.4g}")
