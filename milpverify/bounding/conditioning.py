"""Bounds conditioned on the violation.

Only violating points matter, and near the smallest radius they fill a small corner of the region.
Bounding each unstable neuron over those points alone narrows its triangle, which raises the margin's
bound, which shrinks the corner again. Rounds of that often empty a cell without any split.
"""

from math import inf

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats
from milpverify.bounding import sweeps
from milpverify.bounding.cells import Cell, Optimum
from milpverify.bounding.lagrangian import Rates
from milpverify.bounding.lanes import LANES
from milpverify.bounding.program import RESULT, with_facets, workspace
from milpverify.bounding.propagate import Bounds, intervals, near_corner

# These were tuned together, for total time. None of them bears on soundness.
RATES = Rates(
    slope=0.24,
    bound=0.55,
    margin=0.23,
    momentum=0.35,
    decay=0.6,
    share=0.37,
    margin_growth=0.22,
    own_growth=0.4,
    longer=1.25,
    shorter=0.58,
    blur=0.2,
)
WARM_STEPS, COLD_STEPS, MARGIN_STEPS = 7, 12, 12
ROUNDS = 6
# A round is the last if it closes less than these shares of the chords' gaps and of the margin's.
STALL, RISE = 0.05, 0.2
COVER = 0.925  # of the gain that is expected from all bounds, what a round's targets must promise
MOST_TARGETS = 16 * LANES
LEAST_PROGRESS = 0.001  # the share of its range by which even an idle bound is expected to move
MEMORY = 0.55  # how much of a bound's expected progress outlasts a round
FIRST_MARGIN_WEIGHT = 0.36  # of the margin in a new target's Lagrangian, where all ranges are near 1
FEEDBACK = 13  # times the margin's own gap, at most, is blamed on other neurons' bounds; the sum may diverge
CLIP = 0.99  # the inputs' box is clipped once that leaves less than this share of its widths


def condition(cell: Cell, radii: Floats, rounds: int = ROUNDS, deadline: float = inf) -> bool:
    """Tighten a cell until it stalls. False if it is empty. Without rounds only the margin is bounded."""
    if (cell.low > cell.high).any():
        return False
    cell.shrink()
    cell.saved[:, -1] = np.minimum(cell.saved[:, -1] * RATES.longer, 1)
    if not _narrow(cell):
        return False
    if not (rounds and len(cell.influence)) and not _sweep(cell, radii, COLD_STEPS, np.ones(1)):
        return False
    for _ in range(rounds):
        influence, gap, ends = cell.influence, cell.influence @ cell.gaps, np.array([cell.low, cell.high])
        floor = cell.low[-1]
        if not _sweep(cell, radii, *_aim(cell)):
            return False
        _note_progress(cell, ends)
        gaining = influence @ cell.gaps < (1 - STALL) * gap or cell.low[-1] > (1 - RISE) * floor
        if not gaining or clock.now() > deadline:
            break
    return True


def _narrow(cell: Cell) -> bool:
    """Apply interval arithmetic. False if the cell is empty."""
    was_unstable = cell.unstable
    cell.low, cell.high = intervals(cell.view, Bounds(cell.low, cell.high))
    cell.saved[:, np.flatnonzero(was_unstable & ~cell.unstable) - cell.view.program.inputs] = 0
    return not (cell.low > cell.high).any()


def _aim(cell: Cell) -> tuple[int, Floats]:
    """Choose a round's targets. Returns the steps that they need, and how much each matters to the margin."""
    unstable, inputs = cell.unstable, cell.view.program.inputs
    neurons = np.flatnonzero(unstable)
    low, high = cell.low[neurons], cell.high[neurons]
    width = np.repeat(high - low, 2)
    # The gap is -low * high / (high - low), and these are its derivatives.
    weights = (cell.influence[neurons] * np.array([high, low]) ** 2).T.ravel() / width**2
    promise = weights * width * (cell.progress[cell.view.origin[neurons]].ravel() + LEAST_PROGRESS)
    order = np.argsort(-promise)
    count = np.searchsorted(promise[order].cumsum(), COVER * promise.sum()) + 2
    chosen = np.sort(order[: min(-(-count // LANES) * LANES, MOST_TARGETS) - 1])
    total = weights[chosen] @ width[chosen]
    weights = weights[chosen] * (min(1, -FEEDBACK * cell.low[-1] / total) if total > 0 else 0)

    targets = np.append(2 * neurons[chosen // 2] + chosen % 2, cell.targets[-1])
    place = np.searchsorted(cell.targets, targets)
    new = cell.targets[place] != targets
    cell.saved, cell.targets = cell.saved[np.where(new, -1, place)], targets
    if new.any():  # they start from the margin's multipliers
        cell.saved[new, : cell.neurons] *= np.where(unstable[inputs:], 1, FIRST_MARGIN_WEIGHT)
        cell.saved[new, cell.neurons - 1], cell.saved[new, -1] = FIRST_MARGIN_WEIGHT, 1
        cell.saved[new, targets[new] // 2 - inputs] = 0
    return COLD_STEPS if 2 * new.sum() > len(new) else WARM_STEPS, np.append(weights, 1.0)


def _sweep(cell: Cell, radii: Floats, steps: int, weights: Floats) -> bool:
    """Bound the targets once. The last lane ends with the margin's bound."""
    view = cell.view
    program, fast = with_facets(view.program, cell.facets), with_facets(view.fast, cell.facets)
    work = workspace(program)
    sheet, influence = view.sheet(cell.low, cell.high), np.zeros((view.size, LANES))
    cell.saved[-1, cell.neurons - 1] = 0
    arguments = (cell.low, cell.high, cell.targets, cell.saved, weights, influence)
    if not sweeps.condition(program, fast, work, radii, steps, RATES, MARGIN_STEPS, *arguments):
        return False
    values, box = work.fast.value[: view.size], slice(program.inputs)
    cell.influence = influence.sum(axis=1)
    cell.optimum = Optimum(
        *np.array([sheet.coefficient[: view.size, -1], work.mean_value[: view.size], values.mean(axis=1)])
    )
    if radii.min() == inf:
        slope, bound = cell.optimum.coefficients[box], sheet.scratch[RESULT, -1]
        low, high = near_corner(cell.low[box], cell.high[box], slope, bound)
        if (high - low).sum() < CLIP * (cell.high[box] - cell.low[box]).sum():
            cell.low[box], cell.high[box] = low, high
            return _narrow(cell)
    return True


def _note_progress(cell: Cell, before: Floats) -> None:
    neuron, end = np.divmod(cell.targets[:-1], 2)
    moved = abs(np.array([cell.low, cell.high]) - before)[end, neuron] / (before[1] - before[0])[neuron]
    place, cell.progress = (cell.view.origin[neuron], end), cell.progress.copy()
    cell.progress[place] = MEMORY * cell.progress[place] + (1 - MEMORY) * np.nan_to_num(moved)
