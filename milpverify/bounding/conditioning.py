"""Bounds conditioned on the violation.

Only violating points matter, and near the smallest radius they fill a small corner of the region.
Bounding each unstable neuron over those points alone narrows its triangle, which raises the margin's
bound, which shrinks the corner again. Rounds of that often empty a branch without any split.
"""

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Floats
from milpverify.bounding import sweeps
from milpverify.bounding.ascent import Rates
from milpverify.bounding.balls import NO_BALLS
from milpverify.bounding.branch import Branch, Optimum
from milpverify.bounding.lanes import LANES
from milpverify.bounding.methods import Evidence, Tightened
from milpverify.bounding.propagate import near_corner
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.targets import rank_ends, renewed_progress
from milpverify.bounding.warm_start import MARGIN
from milpverify.bounding.workspace import workspace

MARGIN_LANE = LANES - 1
"""The last target fills the rest of its batch, so the last lane always ends with the margin's bound."""


def beta_crown(branch: Branch, deadline: float) -> Tightened | Evidence:
    """Bound only the margin, under the splits so far."""
    return _finding(branch, _begin(branch) and _sweep(branch, tuning.COLD_STEPS, np.ones(1)), "beta_crown")


def conditioning(branch: Branch, deadline: float) -> Tightened | Evidence:
    """Rounds of bounds on the unstable neurons and the margin, until they stall."""
    is_open = _begin(branch) and (bool(branch.optimum) or _sweep(branch, tuning.COLD_STEPS, np.ones(1)))
    for _ in range(tuning.ROUNDS):
        if not (is_open and branch.optimum):
            break
        influence, before = branch.optimum.influence, branch.bounds.copy()
        gap = influence @ branch.gaps
        if is_open := _sweep(branch, *_choose_targets(branch, influence)):
            _note_progress(branch, before)
            narrowed = influence @ branch.gaps < (1 - tuning.GAP_STALL) * gap
            rose = branch.margin_bound > (1 - tuning.MARGIN_STALL) * before.low[MARGIN]
            if not (narrowed or rose) or clock.now() > deadline:
                break
    return _finding(branch, is_open, "conditioning")


def _finding(branch: Branch, is_open: bool, method: str) -> Tightened | Evidence:
    if is_open and branch.optimum:
        return Tightened(branch.bounds, branch.optimum.values[: branch.view.inputs])
    return Evidence(method, int(branch.ids[(branch.bounds.low > branch.bounds.high).argmax()]))


def _begin(branch: Branch) -> bool:
    """Take in what has changed since the last round. False if the branch is empty."""
    if branch.is_empty:
        return False
    branch.shrink()
    step_size = branch.warm.multipliers.step_size
    np.minimum(step_size * tuning.CONDITION_RATES["longer"], 1, out=step_size)
    return _narrow(branch)


def _narrow(branch: Branch) -> bool:
    """Apply interval arithmetic. False if the branch is empty."""
    was_unstable = branch.unstable
    branch.bounds, branch.allowance = branch.view.intervals_and_allowance(branch.bounds)
    branch.forget_slopes(was_unstable)
    return not branch.is_empty


def _choose_targets(branch: Branch, influence: Floats) -> tuple[int, Floats]:
    """Choose a round's targets. Returns the steps that they need, and how much each matters to the margin."""
    (low, high), warm, inputs, unstable = branch.bounds, branch.warm, branch.view.inputs, branch.unstable
    neurons = np.flatnonzero(unstable)
    widths = (high - low)[neurons]
    by_end = influence[neurons, None] * branch.view.kinds.gap_slopes(low, high)[neurons]
    _, order, count = rank_ends(by_end, widths, warm.progress[branch.view.origin[neurons]], tuning.COVER)
    batches = min(count // LANES + 1, tuning.MOST_BATCHES)
    chosen = np.sort(order[: batches * LANES - 1])  # One lane is left for the margin.
    weights = by_end.ravel()[chosen]
    total = float(weights @ widths[chosen // 2])
    weights *= min(1, -tuning.FEEDBACK * branch.margin_bound / total) if total > 0 else 0

    targets = np.append(2 * neurons[chosen // 2] + chosen % 2, warm.targets[MARGIN])
    place = np.searchsorted(warm.targets, targets)
    new = warm.targets[place] != targets
    branch.warm = warm.for_targets(targets, np.where(new, MARGIN, place))
    if new.any():
        # A new target starts as itself plus γ times the margin's Lagrangian, whose α it shares.
        start = branch.warm.multipliers
        start.neurons[new] *= np.where(unstable[inputs:], 1, tuning.FIRST_GAMMA)
        start.neurons[new, MARGIN], start.step_size[new] = tuning.FIRST_GAMMA, 1
        start.neurons[new, targets[new] // 2 - inputs] = 0
    return tuning.COLD_STEPS if 2 * new.sum() > len(new) else tuning.WARM_STEPS, np.append(weights, 1.0)


def _sweep(branch: Branch, steps: int, weights: Floats) -> bool:
    """Bound each target once. False if the branch is empty."""
    view, warm = branch.view, branch.warm
    batch = view.batch(branch.bounds, branch.allowance, len(warm.facets.bias))
    work, influence = workspace(view.size), np.zeros((view.size, LANES))
    in_batches = np.zeros((-(-len(warm.targets) // LANES), LANES))
    in_batches.flat[: len(weights)] = weights
    targets = sweeps.Targets(warm.targets // 2, warm.targets % 2 == 1, in_batches)
    ascent = sweeps.Ascent(
        view.fast._replace(facets=warm.fast_facets), steps, Rates(**tuning.CONDITION_RATES)
    )
    warm.multipliers.neurons[MARGIN, MARGIN] = 0  # The margin's own bound has it as its cost, and needs no γ.
    problem = view.program._replace(facets=warm.facets), work, branch.balls, ascent, tuning.MARGIN_STEPS
    if not sweeps.condition(*problem, *branch.bounds, targets, warm.multipliers, influence):
        return False
    branch.optimum = Optimum(
        coefficients=batch.coefficient[: view.size, MARGIN_LANE].copy(),
        values=work.mean_value[: view.size].copy(),
        mean_values=work.fast.value[: view.size].mean(axis=1).astype(float),
        influence=influence.sum(axis=1),
    )
    if branch.balls == NO_BALLS:
        box = branch.box
        low, high = near_corner(*box, branch.optimum.coefficients[: view.inputs], batch.bound[0, MARGIN_LANE])
        if (high - low).sum() < tuning.CLIP_SHARE * (box.high - box.low).sum():
            box.low[:], box.high[:] = low, high
            return _narrow(branch)
    return True


def _note_progress(branch: Branch, before: Bounds) -> None:
    warm, origin = branch.warm, branch.view.origin
    progress = warm.progress.copy()
    progress[origin] = renewed_progress(
        progress[origin], warm.targets[:MARGIN], before, branch.bounds, tuning.PROGRESS_MEMORY
    )
    branch.warm = warm._replace(progress=progress)
