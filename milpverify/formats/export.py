"""A query as a file for other tools: the big-M model as LP or MPS, or the property as VNN-LIB."""

from os import PathLike
from pathlib import Path

import numpy as np

from milpverify import clock
from milpverify.encodings.query import BoundedQuery, Encoding, bound_query, costing_at_most, is_empty
from milpverify.errors import InputError
from milpverify.network.model import Network
from milpverify.problem import Problem
from milpverify.properties import Case, Goal
from milpverify.regions import COSTS, Cost, Region
from milpverify.solvers.files import lp_lines, mps_lines

WRITERS = {".lp": lp_lines, ".mps": mps_lines}
# The heuristic's limit. It normally ends by itself long before, so the file is the same every time.
WITNESS_SECONDS = 20.0


def export_problem(
    path: str | PathLike[str], network: Network, problem: Problem, stated_goal: Goal, cost: Cost | None
) -> None:
    """Write the query in the format that the path's suffix names. A cost makes it an attack."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*WRITERS, ".vnnlib"):
        raise InputError(f"{path}: the name must end in .lp, .mps or .vnnlib")
    if is_empty(problem.region) or not problem.goal:
        raise InputError(f"{path}: the region or the goal is empty, so there is nothing to export")
    try:
        if suffix == ".vnnlib":
            _write_property(path, network, problem.region, stated_goal, cost)
        else:
            region = problem.region if cost is None else _round_a_witness(problem, cost)
            text = model_text(_bounded_query(path, problem, region, cost), cost, suffix)
            path.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _bounded_query(path: Path, problem: Problem, region: Region, cost: Cost | None) -> BoundedQuery:
    _require_bounded(path, region, cost)
    query = bound_query(problem.circuit.written, region, problem.goal)
    if not query.disjuncts:
        # The bounds alone answer the query, but a model with no goal would show nothing.
        query = bound_query(problem.circuit.written, region, problem.goal, prune=False)
    if not query.is_finite:
        raise InputError(f"{path}: the neurons' bounds overflow on this region, so there is no big-M model")
    return query


def model_text(query: BoundedQuery, cost: Cost | None, suffix: str) -> str:
    """The model that `--method milp` solves, with its squares left quadratic."""
    encoding = Encoding(query, cost)
    encoding.step.name_inputs()
    if cost is None:
        meaning = (
            "The optimum is the least margin, scaled: above 0 the property holds, below 0 it is violated."
        )
    else:
        name = next(name for name, each in COSTS.items() if each == cost)
        meaning = f"The optimum is the least {name} cost of an attack. If it is infeasible, there is none."
    comments = ["A big-M model written by milpverify. X_i is input i.", meaning]
    quadratic = [squares.exact() for squares in encoding.step.squares]
    return "\n".join(WRITERS[suffix](encoding.model, quadratic, comments)) + "\n"


def _round_a_witness(problem: Problem, cost: Cost) -> Region:
    """Big-Ms need a radius. The optimum costs no more than a witness, so that radius loses nothing."""
    from milpverify.attacks.heuristic import find_cheapest

    witness = find_cheapest(problem, cost, clock.now() + WITNESS_SECONDS)
    if witness is None:
        return problem.region
    return costing_at_most(problem.region, cost, float(cost.of(problem.region, witness)))


def _require_bounded(path: Path, region: Region, cost: Cost | None) -> None:
    if not (np.isfinite(region.low).all() and np.isfinite(region.high).all()):
        cause = "the region is unbounded" + (" and no attack was found to bound it" if cost else "")
        raise InputError(f"{path}: {cause}; give --input-range or a radius such as --linf")


def _write_property(path: Path, network: Network, region: Region, goal: Goal, cost: Cost | None) -> None:
    from milpverify.formats.vnnlib import write_property

    if cost is not None or not region.is_box:
        cause = "has no objective" if cost else "cannot state an L0, L1 or L2 ball"
        raise InputError(f"{path}: VNN-LIB {cause}; export to .lp or .mps instead")
    if any(np.any(conjunction.clearance) for conjunction in goal):
        raise InputError(
            f"{path}: --margin is on the scores under the model's head, which VNN-LIB cannot name"
        )
    _require_bounded(path, region, None)
    write_property(path, Case(region.low, region.high, goal), network.outputs)
