"""Loading the search and its kernels, so that no query's clock counts that."""

from functools import cache

import numpy as np

import milpverify.search.clearing  # noqa: F401  (every search in a ball or a box is under it)
from milpverify.bounding.balls import NO_BALLS
from milpverify.bounding.boxes import bound_tile
from milpverify.bounding.branch import Branch
from milpverify.bounding.conditioning import beta_crown
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.relaxation import Bounds, relax
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower


@cache
def warm_up() -> None:
    """Load the compiled kernels, or compile them on first use, by calling each on a tiny circuit."""
    graph = Graph(1)
    graph.relu(0)
    view = relax(lower(graph))
    with np.errstate(all="ignore"):
        found = bound_tile(
            view, np.arange(2), view.unbounded(-np.ones((1, 1)), np.ones((1, 1))), np.ones((1, 1), bool)
        )
        bounds = Bounds(found.rest.low[0], found.rest.high[0])
        branch = Branch.of(view, bounds, np.arange(view.size) >= view.margins.start, NO_BALLS)
        beta_crown(branch, np.inf)
        add_facets(branch)
