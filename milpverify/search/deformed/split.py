"""Branch and bound on several parameters.

Cells of parameters are bounded in batches through the lifted circuit, and tried at real parameters.
Jitter and many bending weights are too many to split. Where they are what keeps a cell open, the
ordinary search takes the cell's enclosure, lifted afresh so that its excess is of second order.
"""

from dataclasses import replace
from math import inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.incumbent import BestWitness
from milpverify.bounding.boxes import BoxBounder
from milpverify.bounding.methods import Evidence
from milpverify.contours.deformations import Deformed
from milpverify.contours.intervals import Interval
from milpverify.problem import Effort, Outcome, Problem, is_closed
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search.deformed.cells import CellFrontier, Cells
from milpverify.search.deformed.costs import Objective
from milpverify.search.deformed.lifted import Lifted
from milpverify.search.deformed.question import DeformedQuestion
from milpverify.search.frontier import Closed, Split, Step
from milpverify.search.solve import decide

# So many cells that are too small to split mean a tie along a whole surface, which would never end.
MOST_STUCK = 2000


def has_many_dimensions(region: Deformed) -> bool:
    """Whether splitting parameters alone cannot settle the region."""
    return region.jitters or not region.free or not all(_splittable(region))


def _splittable(region: Deformed) -> list[bool]:
    weights = sum(name.startswith("bend") for name in region.free)
    return [weights <= tuning.MOST_BENDS or not name.startswith("bend") for name in region.ranges]


class Splitter:
    """One search over a finite box of parameters, for any violation or with an objective for the cheapest.

    Its findings go to `best`. The threads share the `_latest` lifted circuit, which is valid for every cell.
    """

    def __init__(
        self, question: DeformedQuestion, box: Interval, best: BestWitness, objective: Objective | None
    ) -> None:
        self.question, self.region, self.best, self.objective = question, question.region, best, objective
        self.settings, self.beyond = best.settings, inf
        self.hands_off, self.splittable = has_many_dimensions(self.region), _splittable(self.region)
        self._latest = self._lift(box.middle)
        first = Cells(box.low[None], box.high[None], np.ones((1, len(question.goal)), bool), np.zeros(1))
        batch = tuning.HAND_OFF_BATCH if self.hands_off else tuning.CELL_BATCH
        self.frontier = CellFrontier(first, batch, best, objective)

    def run(self, beyond: float = inf) -> Outcome:
        """What is `proved` is proved of the box alone. `lower` also covers the range outside it, where
        everything costs at least `beyond`.
        """
        best, frontier, self.beyond = self.best, self.frontier, beyond
        done = frontier.run(self._step, self.settings.threads, self._should_stop)
        if best.settled:
            return best.outcome()
        gave_up = frontier.undecided is not None and (done or frontier.given_up >= MOST_STUCK)
        reason = Reason.NO_REPLAY if gave_up else Reason.TIMED_OUT
        if not self.objective:
            return best.outcome(done and not gave_up, reason)
        best.raise_lower(min(frontier.lower, beyond))
        # Rounding can make a witness slightly cheaper than a bound that was proved before it.
        best.lower = min(best.lower, best.upper)
        return best.outcome(is_closed(frontier.lower, best.upper, self.settings.gap, best.resolution), reason)

    def _should_stop(self) -> bool:
        return self.best.settled or self.frontier.given_up >= MOST_STUCK or self.settings.remaining <= 0

    def _lift(self, reference: Floats) -> tuple[Lifted, BoxBounder]:
        lifted = Lifted(self.question, reference)
        return lifted, BoxBounder(lifted.circuit, lifted.goal)

    def _step(self, cells: Cells) -> Step[Cells]:
        """Bound a batch, try a point of each cell that stays open, and halve it or hand it off."""
        if self.objective:
            self.best.raise_lower(min(self.frontier.lower, self.beyond))
        lifted, bounder = self._latest
        if len(cells) >= tuning.CELL_BATCH and not lifted.lift.is_linear:
            # Enclosures are tightest near the reference, and a full batch pays for moving it.
            lifted, bounder = self._latest = self._lift(np.median(cells.box.middle, axis=0))
        features, inputs = lifted.enclose(cells.box)
        if self.objective:
            cells = replace(cells, cost=np.maximum(cells.cost, self.objective.least(cells.box, inputs)))
        alive = (inputs.low <= inputs.high).all(axis=1) & (cells.cost <= self.best.target)
        finite = np.isfinite(features.width).all(axis=1)
        halves = []
        if (alive & ~finite).any():
            # Near a perspective's pole a large cell has no finite enclosure, and can only be split.
            wide = cells.take(alive & ~finite)
            halves += self._halve(wide, lifted.slopes(wide.box)[1].sum(axis=2))
        if left := _bound(lifted, bounder, cells.take(alive & finite), features[alive & finite]):
            halves += self._branch(lifted, *left)
        return Split(halves) if halves else Closed(Evidence("crown"))

    def _branch(self, lifted: Lifted, cells: Cells, influence: Floats, points: Floats) -> list[Cells]:
        """What remains to be searched of cells that bounds have left open."""
        slopes, moves = lifted.slopes(cells.box)
        self._try(*lifted.unlift(cells.box, points, slopes))
        if self.best.settled:
            return [cells]
        scores, share = self._scores(moves, influence)
        tiny = moves.sum(axis=(1, 2)) <= self.question.epsilon * self.region.size / 4
        proved = np.zeros(len(cells), bool)
        if self.hands_off:
            for k in np.flatnonzero(tiny | (share < tuning.WORTH_SPLITTING))[::-1]:
                proved[k] = self._hand_off(cells.take(slice(k, k + 1)))
        if (tiny & ~proved).any():
            self.frontier.leave_open(cells.take(tiny & ~proved))
        return self._halve(cells.take(~tiny & ~proved), scores[~tiny & ~proved])

    def _scores(self, moves: Floats, influence: Floats) -> tuple[Floats, Floats]:
        """How much each parameter deserves a split, and the share of that which splitting can narrow.

        Each feature's share of the influence is divided among the parameters by how far they move it.
        """
        by_feature = _shares(influence)[:, : moves.shape[2], None]
        scores, sizes = (_shares(moves) @ by_feature)[..., 0], _shares(moves.sum(axis=2))
        share = np.where(influence.any(axis=1), (scores * self.splittable).sum(axis=1), 1)
        # Influence can miss a parameter altogether. It still gets its turn once the others are far narrower.
        costed = self.objective.counted if self.objective else 0
        scores = (scores + (tuning.SPLIT_FLOOR + tuning.COSTED_SPLIT_FLOOR * costed) * sizes) * sizes**0.25
        return scores * np.where(self.splittable, 1, 0.02), share

    def _halve(self, cells: Cells, scores: Floats) -> list[Cells]:
        """Halve each cell across its parameter of highest score, and again while a batch would be small."""
        parents, waiting = len(cells), sum(map(len, self.frontier.items))
        while parents:
            axes = scores.argmax(axis=1)
            scores = np.where(np.arange(scores.shape[1]) == axes[:, None], scores / 2, scores)
            cells, scores = cells.halved(axes), scores.repeat(2, axis=0)
            if self.hands_off or len(cells) + waiting >= tuning.SMALL_CELL_BATCH:
                break
        self.best.count(Effort(splits=len(cells) - parents))
        return [cells] if parents else []

    def _try(self, parameters: Floats, jitter: Floats) -> None:
        """Offer the best of these rows, and move it towards the identity for as long as it still violates."""
        while (k := self._offer(parameters, jitter)) is not None:
            if not self.objective or self.settings.remaining <= 0:
                break
            way = np.where(self.objective.counted, self.region.nearest - parameters[k], 0)
            parameters = np.clip(parameters[k] + tuning.RETREATS[:, None] * way, *self.region.ends)
            jitter = np.tile(jitter[k], (len(parameters), 1))

    def _offer(self, parameters: Floats, jitter: Floats) -> int | None:
        """The index of the most promising row that replays and becomes the best witness, if any does."""
        question, goal = self.question, self.question.stacked
        x, valid = question.place(parameters, jitter)
        margins = goal.rows.margins(x, question.circuit.forward(x))
        near = goal.possible(margins - question.epsilon * np.abs(margins).max(initial=0)).any(axis=1)
        costs = self.objective.of(parameters, x) if self.objective else margins.min(axis=1, initial=0)
        hopeful = np.flatnonzero(valid & near & (costs < self.best.upper))
        for k in hopeful[np.argsort(costs[hopeful])]:
            if self.best.offer(question.replay(parameters[k], jitter[k]), self.region.named(parameters[k])):
                return int(k)
        return None

    def _hand_off(self, cell: Cells) -> bool:
        """Whether the ordinary search proves a cell. It stops at any violation of the enclosure."""

        def is_moot() -> bool:
            return self._should_stop() or bool(cell.cost[0] > self.best.target)

        if is_moot():
            return False
        local = Lifted(self.question, cell.box.middle[0])
        box, slopes = local.enclose(cell.box).lifted[0], local.slopes(cell.box)[0]
        if not np.isfinite(box.width).all():
            return False
        # It takes this thread, and those that have no batch of their own.
        settings = replace(self.settings, threads=self.settings.threads - len(self.frontier.in_hand) + 1)
        goal, region = local.valid_goal(box, cell.wanted[0]), Region.box(box.low, box.high)
        problem = Problem.unreplayed(local.circuit, region, goal, self.question.epsilon)
        outcome = decide(problem, settings.silent, is_moot)
        self.best.count(outcome.effort)
        if outcome.witness is not None:
            self._try(*local.unlift(cell.box, outcome.witness[None], slopes))
        return outcome.proved


def _bound(
    lifted: Lifted, bounder: BoxBounder, cells: Cells, features: Interval
) -> tuple[Cells, Floats, Floats] | None:
    """What bounds leave of the cells, the most promising last, with their influence and candidate points."""
    if not cells:
        return None
    found = bounder.bound(features.low, features.high, cells.wanted)
    wanted = cells.wanted & ~(found.margin > 0)
    order = np.argsort(-np.where(wanted, found.margin, inf).min(axis=1))
    order = order[wanted[order].any(axis=1)]
    if not len(order):
        return None
    rest = Interval(found.rest.low, found.rest.high)[order, : features.low.shape[1]]
    box = lifted.shrink(cells.box[order], rest)
    kept = (box.low <= box.high).all(axis=1)
    order, rest, box = order[kept], rest[kept], box[kept]
    # The bounder's influence assumes that each box shrinks to its rest, which a cell cannot quite do.
    with np.errstate(all="ignore"):
        influence = found.influence[order] * lifted.enclose(box).lifted.width / rest.width
    cells, points = Cells(box.low, box.high, wanted[order], cells.cost[order]), found.point[order]
    return (cells, np.nan_to_num(influence, posinf=0, neginf=0), np.nan_to_num(points)) if cells else None


def _shares(amounts: Floats) -> Floats:
    """The amounts divided by their sum along the second axis, unless that is zero."""
    total = amounts.sum(axis=1, keepdims=True)
    return np.asarray(amounts / np.where(total > 0, total, 1))
