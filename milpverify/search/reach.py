"""Goals that no input at all can meet."""

import numpy as np

from milpverify.bounds import sweeps
from milpverify.bounds.propagate import unbounded
from milpverify.bounds.relaxation import relax
from milpverify.problem import Problem
from milpverify.search.boxes import margin_circuit


def out_of_reach(problem: Problem) -> bool:
    """Whether interval arithmetic, which copes with an unbounded region, rules out every disjunct."""
    margins, edges = margin_circuit(problem.circuit, problem.goal)
    relaxation = relax(margins)
    sheet = relaxation.sheet(*unbounded(relaxation, problem.region.low, problem.region.high))
    sweeps.intervals(relaxation.program, sheet)
    low = sheet.low[relaxation.size - margins.outputs : relaxation.size, 0]
    return bool((np.maximum.reduceat(low, edges[:-1]) > 0).all())
