"""Branch and bound on several parameters.

Cells of parameters are bounded in batches through the lifted circuit, and tried at real parameters.
Jitter and many bending weights are too many to split. Where they are what keeps a cell open, the
ordinary search takes the cell's enclosure, lifted afresh so that its excess is of second order.
"""

from dataclasses import replace
from math import inf

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import Deformed
from milpverify.contours.intervals import Interval
from milpverify.problem import TIMED_OUT, Effort, Outcome, Settings
from milpverify.search.boxes import BoxBounder
from milpverify.search.deformed.cells import Cells
from milpverify.search.deformed.costs import Objective
from milpverify.search.deformed.lifted import Lifted, search_enclosure
from milpverify.search.deformed.question import UNREPLAYED, Question

BATCH = 128
# A call for fewer cells than this costs nearly as much, so they are halved again first.
SMALL_BATCH = 16
# With more bending weights than this, splitting them loses to splitting neurons.
MOST_BENDS = 6
# Below this share of a cell's influence, splitting its parameters no longer pays.
WORTH_SPLITTING = 0.15
# So many cells too small to split mean a tie along a whole surface, which would never end.
MOST_STUCK = 2000
# Shares of the way towards the identity at which each new incumbent is tried again.
RETREATS = np.geomspace(2.0**-16, 1, 33)


def has_many_dimensions(region: Deformed) -> bool:
    """Whether splitting parameters alone cannot settle the region."""
    return region.jitters or not region.free or not all(_splittable(region))


def _splittable(region: Deformed) -> list[bool]:
    weights = sum(name.startswith("bend") for name in region.free)
    return [weights <= MOST_BENDS or not name.startswith("bend") for name in region.ranges]


class Splitter:
    """One search over a finite box of parameters, for any violation or with an objective for the cheapest."""

    def __init__(
        self,
        question: Question,
        box: Interval,
        settings: Settings,
        objective: Objective | None,
        best: Outcome | None = None,
    ) -> None:
        self.question, self.region = question, question.region
        self.settings, self.objective = settings, objective
        self._lift(box.middle)
        self.open = Cells(
            box.low[None], box.high[None], np.ones((1, len(self.lifted.goal)), bool), np.zeros(1)
        )
        self.hands_off, self.narrow = has_many_dimensions(self.region), np.array(_splittable(self.region))
        self.best, self.effort = best or Outcome(), Effort()
        self.stuck, self.stuck_cost, self.reason = 0, inf, ""

    def run(self) -> Outcome:
        told = self._lower()
        while len(self.open.low) and not self._is_answered() and self.stuck < MOST_STUCK:
            if self.settings.remaining <= 0:
                self.reason = TIMED_OUT
                break
            self._step(self._pop())
            if self.objective and self._lower() > told:
                told = self._lower()
                self.settings.progress(replace(self.best, lower=told, effort=self.effort))
        if self.objective:
            proved = self.objective.is_closed(self._lower(), self.best.upper, self.settings.gap)
            return replace(
                self.best,
                proved=proved,
                lower=self._lower(),
                reason="" if proved else self.reason,
                effort=self.effort,
            )
        if self._is_answered():
            return replace(self.best, effort=self.effort)
        return Outcome(proved=not self.reason, reason=self.reason, effort=self.effort)

    def _lift(self, reference: Floats) -> None:
        self.lifted = Lifted(self.question, reference)
        self.bounder = BoxBounder(self.lifted.circuit, self.lifted.goal)

    def _is_answered(self) -> bool:
        return self.objective is None and self.best.witness is not None

    def _budget(self) -> float:
        """The cost up to which nothing may violate, for the incumbent to be optimal."""
        if self.objective is None or self.best.upper == inf:
            return inf
        return self.best.upper - 0.99 * max(self.settings.gap * self.best.upper, self.objective.resolution)

    def _lower(self) -> float:
        return max(0.0, min(float(self.open.cost.min(initial=inf)), self.stuck_cost, self._budget()))

    def _pop(self) -> Cells:
        """The newest cells, which keeps memory small, or with an objective the cheapest."""
        cells, count = self.open, BATCH // (4 if self.hands_off else 1)
        if self.objective:
            box = self.objective.within(cells.box, self._budget())
            cells = cells._replace(low=box.low, high=box.high)
            cells = cells.take((box.low <= box.high).all(axis=1) & (cells.cost <= self._budget()))
            cells = cells.take(np.argsort(-cells.cost, kind="stable"))
        self.open = cells.take(slice(None, -count))
        return cells.take(slice(-count, None))

    def _step(self, cells: Cells) -> None:
        if len(cells.low) >= BATCH and not self.lifted.lift.is_linear:
            # Enclosures are tightest near the reference, and a full batch pays for moving it.
            self._lift(np.median(cells.box.middle, axis=0))
        cells, influence, points = self._bound(cells)
        if not len(points):
            return
        slopes, moves = self.lifted.slopes(cells.box)
        self._try(*self.lifted.unlift(cells.box, points, slopes))
        if self._is_answered():
            return
        scores, share = self._scores(moves, influence)
        tiny = moves.sum(axis=(1, 2)) <= self.question.epsilon * self.region.size / 4
        keep = ~tiny
        if self.hands_off:
            for k in np.flatnonzero(tiny | (share < WORTH_SPLITTING))[::-1]:
                settled = self._hand_off(cells.take(slice(k, k + 1)))
                keep[k], tiny[k] = keep[k] and not settled, tiny[k] and not settled
                if self._is_answered():
                    return
        if tiny.any():
            self._give_up(cells.take(tiny), UNREPLAYED)
        self._branch(cells.take(keep), scores[keep])

    def _bound(self, cells: Cells) -> tuple[Cells, Floats, Floats]:
        """What bounds leave of the cells, the most promising last, with their influence and candidates."""
        lifted, inputs = self.lifted.enclose(cells.box)
        if self.objective:
            cells = cells._replace(cost=np.maximum(cells.cost, self.objective.least(cells.box, inputs)))
        alive = (inputs.low <= inputs.high).all(axis=1) & (cells.cost <= self._budget())
        # Near a perspective's pole a large cell has no finite enclosure, and can only be split.
        finite = np.isfinite(lifted.width).all(axis=1)
        if (alive & ~finite).any():
            wide = cells.take(alive & ~finite)
            self._branch(wide, self.lifted.slopes(wide.box)[1].sum(axis=2))
        cells, lifted = cells.take(alive & finite), lifted[alive & finite]
        if not len(cells.low):
            return cells, lifted.low, lifted.low
        found = self.bounder.bound(lifted.low, lifted.high, cells.wanted)
        wanted = cells.wanted & ~(found.margin > 0)
        order = np.argsort(-np.where(wanted, found.margin, inf).min(axis=1))
        order = order[wanted[order].any(axis=1)]
        if not len(order):
            return cells.take(order), lifted.low[order], lifted.low[order]
        rest = Interval(found.rest.low, found.rest.high)[order, : lifted.low.shape[1]]
        box = self.lifted.shrink(cells.box[order], rest)
        kept = (box.low <= box.high).all(axis=1)
        order, rest, box = order[kept], rest[kept], box[kept]
        # The bounder's influence assumes that each box shrinks to its rest, which a cell cannot quite do.
        with np.errstate(all="ignore"):
            influence = found.influence[order] * self.lifted.enclose(box).lifted.width / rest.width
        cells = Cells(box.low, box.high, wanted[order], cells.cost[order])
        return cells, np.nan_to_num(influence, posinf=0, neginf=0), np.nan_to_num(found.point[order])

    def _scores(self, moves: Floats, influence: Floats) -> tuple[Floats, Floats]:
        """How much each parameter deserves a split, and the share of those that splitting can narrow."""
        through = _shares(moves, 1) @ _shares(influence, 1)[:, : self.lifted.features, None]
        scores, sizes = through[..., 0], _shares(moves.sum(axis=2), 1)
        share = np.where(influence.any(axis=1), (scores * self.narrow).sum(axis=1), 1)
        # Influence can miss a parameter altogether. It still gets its turn once the others are far narrower.
        floor = 0.05 + 0.2 * self.objective.counted if self.objective else 0.05
        scores = (scores + floor * sizes) * sizes**0.25
        return scores * np.where(self.narrow, 1, 0.02), share

    def _branch(self, cells: Cells, scores: Floats) -> None:
        parents = len(scores)
        if parents:
            cells, scores = cells.halved(scores)
            while len(scores) + len(self.open.low) < SMALL_BATCH and not self.hands_off:
                cells, scores = cells.halved(scores)
            self.open = self.open.join(cells)
            self.effort += Effort(splits=len(scores) - parents)

    def _give_up(self, cells: Cells, reason: str) -> None:
        self.stuck += len(cells.low)
        self.stuck_cost, self.reason = min(self.stuck_cost, float(cells.cost.min())), reason

    def _try(self, parameters: Floats, jitter: Floats, retreat: bool = True) -> bool:
        """Make the best of these rows the incumbent, if one replays and improves on it."""
        question, objective = self.question, self.objective
        x, valid = question.place(parameters, jitter)
        margins = question.rows.margins(x, question.circuit.forward(x))
        near = question.rows.possible(margins - question.epsilon * np.abs(margins).max(initial=0)).any(axis=1)
        costs = objective.of(parameters, x) if objective else margins.min(axis=1, initial=0)
        hopeful = np.flatnonzero(valid & near & (costs < self.best.upper))
        for k in hopeful[np.argsort(costs[hopeful])]:
            if (witness := question.replay(parameters[k], jitter[k])) is None:
                continue
            upper = float(objective.of(parameters[k], witness)) if objective else inf
            if objective and upper >= self.best.upper:
                continue
            self.best = Outcome(witness=witness, upper=upper, parameters=self.region.named(parameters[k]))
            if objective and retreat:
                self._retreat(parameters[k], jitter[k], objective.counted)
            return True
        return False

    def _retreat(self, parameters: Floats, jitter: Floats, counted: Bools) -> None:
        """Move an incumbent towards the identity for as long as it still violates."""
        while self.settings.remaining > 0:
            nearer = parameters + RETREATS[:, None] * np.where(counted, self.region.nearest - parameters, 0)
            if not self._try(np.clip(nearer, *self.region.ends), np.tile(jitter, (len(nearer), 1)), False):
                break
            parameters = np.array(list(self.best.parameters.values()))

    def _hand_off(self, cell: Cells) -> bool:
        """Whether the ordinary search proves a cell. It stops at any violation of the enclosure."""
        if self.settings.remaining <= 0 or cell.cost[0] > self._budget():
            return False
        local = Lifted(self.question, cell.box.middle[0])
        box, slopes = local.enclose(cell.box).lifted[0], local.slopes(cell.box)[0]
        if not np.isfinite(box.width).all():
            return False
        goal = local.valid_goal(box, cell.wanted[0])
        outcome = search_enclosure(local.circuit, goal, box, self.question.epsilon, self.settings)
        self.effort += outcome.effort
        if outcome.witness is not None:
            self._try(*local.unlift(cell.box, outcome.witness[None], slopes))
        return outcome.proved


def _shares(amounts: Floats, axis: int) -> Floats:
    total = amounts.sum(axis=axis, keepdims=True)
    shares: Floats = amounts / np.where(total > 0, total, 1)
    return shares
