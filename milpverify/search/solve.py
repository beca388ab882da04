"""The two questions, by any method: is there a violation, and which is the cheapest?"""

from dataclasses import replace
from functools import cache

import numpy as np

from milpverify import clock
from milpverify.bounding.cells import Cell
from milpverify.bounding.conditioning import condition
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.propagate import METHODS, NO_BALLS, Bounds, unbounded
from milpverify.bounding.relaxation import relax
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import TIMED_OUT, Outcome, Problem, Settings
from milpverify.regions import Cost
from milpverify.search.boxes import bound_tile
from milpverify.search.exact import Search
from milpverify.search.incumbent import Incumbent
from milpverify.search.minimal import Minimisation


def decide(problem: Problem, settings: Settings) -> Outcome:
    """Find a violation in a bounded region, or prove that there is none."""
    if not problem.goal:
        return Outcome(proved=True)
    if settings.method == "milp":
        from milpverify.search.milp import decide_milp

        return decide_milp(problem, settings)
    incomplete = settings.method in METHODS
    settings = replace(settings, bounds=settings.method) if incomplete else settings
    incumbent = Incumbent(problem, None, settings)
    search = Search(incumbent, lambda: problem.region)
    if incomplete and search.frontier.items:
        too_loose = f"{settings.method} bounds are too loose to decide"
        return incumbent.outcome(reason=too_loose if settings.remaining > 0 else TIMED_OUT)
    done = search.run(lambda: incumbent.settled or clock.now() >= settings.deadline)
    if incumbent.settled:
        return incumbent.outcome()
    return incumbent.outcome(done and not search.doubt, search.doubt if done else TIMED_OUT)


def minimize(problem: Problem, cost: Cost, settings: Settings) -> Outcome:
    """Find the cheapest violation in a region, or prove that there is none."""
    if not problem.goal:
        return Outcome(proved=True, lower=np.inf)
    if settings.method == "exact":
        return Minimisation(problem, cost, settings).run()
    if settings.method == "milp":
        from milpverify.search.milp import minimize_milp

        return minimize_milp(problem, cost, settings)
    incumbent = Incumbent(problem, cost, replace(settings, attacks=True))
    if settings.method == "heuristic":
        incumbent.attack(effort=4)
    else:
        from milpverify.attacks.classic import classic_attack

        incumbent.offer(classic_attack(settings.method, problem, cost, settings.deadline))
    found = "proves no lower bound" if incumbent.witness is not None else "found no attack"
    return incumbent.outcome(reason=f"{settings.method} {found}")


@cache
def warm_up() -> None:
    """Load the compiled kernels, or compile them on first use, by calling each on a tiny circuit."""
    graph = Graph(1)
    graph.relu(0)
    root = relax(lower(graph))
    bounds = unbounded(root, -np.ones(1), np.ones(1))
    with np.errstate(all="ignore"):
        found = bound_tile(
            root, np.arange(2), Bounds(bounds.low[None], bounds.high[None]), np.ones((1, 1), bool)
        )
    bounds = Bounds(found.rest.low[0], found.rest.high[0])
    cell = Cell.root(root.reduced(*bounds, np.ones(root.size, bool)), bounds)
    condition(cell, NO_BALLS, 0)
    add_facets(cell)
