"""The transposed product of some rows of a structured circuit, at a cost in proportion to what they read."""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.lanes import LANES, aligned, load, spread, store
from milpverify.bounding.structured.links import Links
from milpverify.jit import inner

COLUMNS = 4 if LANES > 16 else 3
"""The sums that a product keeps in registers at once."""

WORD = 8
"""This many flags are read at once, in the search for those that are set."""


class Scratch(NamedTuple):
    """One thread's memory. `coefficients` has a row of lanes per variable, which is zero unless `is_touched`.

    Between products, `counts` is zero and `last_links` is -1. The other arrays are lists that kernels fill.
    """

    coefficients: Floats
    is_touched: Bools
    touched_words: Ints  # the same memory, a WORD at a time
    variables: Ints
    row_sites: Ints
    counts: Ints  # for each row site, how many of its rows take part
    places: Ints  # and their places, from the site's own first place on
    column_sites: Ints
    last_links: Ints  # for each column site, the last link that has reached it
    earlier_links: Ints  # for each link, the one that reached its column site before it
    slots: Ints  # the columns of one site that are wanted
    sources: Ints  # the rows that read that site
    offsets: Ints  # and where the weights of each begin

    @classmethod
    def of(cls, links: Links) -> "Scratch":
        size, places = len(links.place_starts) - 1, len(links.site_of)
        rows, columns = len(links.rows.starts), len(links.columns.starts)
        flags = np.zeros(-(-size // WORD) * WORD, bool)
        return cls(
            coefficients=aligned(1, size, np.float64)[0],
            is_touched=flags,
            touched_words=flags.view(np.uint64),
            variables=np.zeros(size, np.int32),
            row_sites=np.zeros(rows, np.int32),
            counts=np.zeros(rows, np.int32),
            places=np.zeros(places, np.int32),
            column_sites=np.zeros(columns, np.int32),
            last_links=np.full(columns, -1, np.int32),
            earlier_links=np.zeros(len(links.link_rows), np.int32),
            # Unsigned indices spare the innermost loop its test for negative ones.
            slots=np.zeros(np.diff(links.columns.starts).max(), np.uint32),
            sources=np.zeros(places, np.uint32),
            offsets=np.zeros(places, np.uint32),
        )

    def for_other(self, links: Links) -> "Scratch":
        """The same lanes, with lists for other links."""
        shared = {name: getattr(self, name) for name in ("coefficients", "is_touched", "touched_words")}
        return Scratch.of(links)._replace(**shared)


@inner
def list_touched(scratch: Scratch, start: int, stop: int) -> int:
    """Put the touched variables of a range into `variables`, and return their number."""
    count, v = 0, start
    while v < stop:
        if v % WORD == 0 and scratch.touched_words[v // WORD] == 0:
            v += WORD
            continue
        scratch.variables[count] = v
        count += scratch.is_touched[v]
        v += 1
    return count


@inner
def forget(scratch: Scratch, v: int) -> None:
    store(scratch.coefficients, v, 0)
    scratch.is_touched[v] = False


@inner
def push(links: Links, scratch: Scratch, count: int, is_wanted: Bools) -> None:
    """Add  coefficients[v] * (the row of v)  to the wanted variables' coefficients, and then forget v.

    This is done for the first `count` of the `variables`, which lie in one layer.
    """
    row_sites = column_sites = 0
    for v in scratch.variables[:count]:
        for place in links.places[links.place_starts[v] : links.place_starts[v + 1]]:
            site = links.site_of[place]
            if scratch.counts[site] == 0:
                scratch.row_sites[row_sites] = site
                row_sites += 1
            scratch.places[links.rows.starts[site] + scratch.counts[site]] = place
            scratch.counts[site] += 1
    for site in scratch.row_sites[:row_sites]:
        for link in range(links.link_starts[site], links.link_starts[site + 1]):
            reached = links.link_columns[link]
            if scratch.last_links[reached] < 0:
                scratch.column_sites[column_sites] = reached
                column_sites += 1
            scratch.earlier_links[link], scratch.last_links[reached] = scratch.last_links[reached], link
    for site in scratch.column_sites[:column_sites]:
        _gather(links, scratch, site, is_wanted)
        scratch.last_links[site] = -1
    for site in scratch.row_sites[:row_sites]:
        scratch.counts[site] = 0
    for v in scratch.variables[:count]:
        forget(scratch, v)


@inner
def _gather(links: Links, scratch: Scratch, site: int, is_wanted: Bools) -> None:
    """Sum what one site of columns gets from all its links, a few columns at a time."""
    columns = links.columns.variables[links.columns.starts[site] : links.columns.starts[site + 1]]
    lanes, weights, slots, wanted = scratch.coefficients, links.weights, scratch.slots, 0
    for slot in range(len(columns)):
        if columns[slot] >= 0 and is_wanted[columns[slot]]:
            slots[wanted], scratch.is_touched[columns[slot]] = slot, True
            wanted += 1
    link, terms = scratch.last_links[site], 0
    while wanted and link >= 0:
        first = links.rows.starts[links.link_rows[link]]
        for place in scratch.places[first : first + scratch.counts[links.link_rows[link]]]:
            scratch.sources[terms] = links.rows.variables[place]
            scratch.offsets[terms] = links.link_weights[link] + (place - first) * len(columns)
            terms += 1
        link = scratch.earlier_links[link]
    for at in range(0, wanted, COLUMNS):
        rest = min(wanted - at, COLUMNS)
        s0, s1, s2, s3 = (
            slots[at],
            slots[at + (rest > 1)],
            slots[at + 2 * (rest > 2)],
            slots[at + 3 * (rest > 3)],
        )
        r0 = r1 = r2 = r3 = spread(lanes, 0)
        for k in range(terms):
            x, offset = load(lanes, scratch.sources[k]), scratch.offsets[k]
            r0 += weights[offset + s0] * x
            r1 += weights[offset + s1] * x
            r2 += weights[offset + s2] * x
            if COLUMNS > 3:
                r3 += weights[offset + s3] * x
        store(lanes, columns[s0], load(lanes, columns[s0]) + r0)
        if rest > 1:
            store(lanes, columns[s1], load(lanes, columns[s1]) + r1)
        if rest > 2:
            store(lanes, columns[s2], load(lanes, columns[s2]) + r2)
        if rest > 3:
            store(lanes, columns[s3], load(lanes, columns[s3]) + r3)
