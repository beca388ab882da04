"""Names of columns: which of them mean the same, and which state a position."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod

from milpverify.network.model import Network

LABEL_NAMES = ("label", "labels", "truelabel", "class", "target", "groundtruth", "digit")
INDEX_NAMES = ("index", "unnamed0", "unnamed01")
POSITION_WORDS = ("", "x", "input", "feature", "f", "pixel", "column", "col")
"""After one of these, a number is the input's position. After another word, such as `lag`, it need not be."""

_NUMBERED = re.compile(r"(\D*?)[ _.\[]?(\d{1,9})\]?( *\(.*\))?")


def input_names(network: Network) -> tuple[str, ...] | None:
    """The names in a model that takes each number as an input of its own, as a pipeline does."""
    separate = len(network.feeds) > 1 and all(prod(shape) == 1 for shape in network.input_shapes)
    return tuple(feed.name for feed in network.feeds) if separate else None


def plain(name: str) -> str:
    """A name without its case, spaces and punctuation, which exporters change."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def key(name: str) -> str:
    """A name without its case, spaces, punctuation and unit: `Time-out (s)` is `timeout`."""
    return plain(re.split(r"[(\[\uff08]", name)[0])


def find_names(wanted: Sequence[str], given: Sequence[str]) -> dict[int, int]:
    """Map the position of each wanted name to its position among the given, if it is there exactly once.

    The exact spelling goes first. A unit in brackets may be left out on one side, but may not differ.
    """
    found: dict[int, int] = {}
    for ours, theirs in ((str, str), (plain, plain), (plain, key), (key, plain)):
        offered = _spellings(given, theirs, set(found.values()))
        for spelling, places in _spellings(wanted, ours, set(found)).items():
            if spelling and len(places) == len(offered[spelling]) == 1:
                found[places[0]] = offered[spelling][0]
    return found


def numbering(names: Sequence[str]) -> dict[str, list[int]]:
    """For names such as x0, x1, y0, y1: each word, and the positions of its names in their numbers' order.

    It is empty unless every name has a number, and each word's numbers run from 0 or 1 without a gap.
    """
    series: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for place, name in enumerate(names):
        if not (parts := _NUMBERED.fullmatch(name)):
            return {}
        series[parts[1].casefold()].append((int(parts[2]), place))
    for members in series.values():
        if {number - rank for rank, (number, _) in enumerate(sorted(members))} not in ({0}, {1}):
            return {}
    return {word: [place for _, place in sorted(members)] for word, members in series.items()}


def positions(names: Sequence[str]) -> list[int]:
    """Where the first input is, the second and so on, if the names are 0, 1, ... or x0, x1, ..."""
    found = (places for word, places in numbering(names).items() if word in POSITION_WORDS)
    return next((places for places in found if len(places) == len(names)), [])


def _spellings(names: Sequence[str], spell: Callable[[str], str], taken: set[int]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, name in enumerate(names):
        if place not in taken:
            places[spell(name)].append(place)
    return places
