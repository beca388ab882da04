"""Attacks that change few inputs: a beam search for a first support, then swaps of its members."""

from math import inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.descent import FAR, approach
from milpverify.attacks.linear import room_against, size, top
from milpverify.attacks.space import Candidates, SearchSpace, ball_of
from milpverify.attacks.walk import polished
from milpverify.regions import Cost, Norm


class SupportSearch:
    """Serves counts, and norms within an L0 ball. A step's support is the set of inputs that it changes.

    `pool` holds the best candidates of each size of support, scored as `approach` scores them.
    """

    def __init__(self, space: SearchSpace, cost: Cost) -> None:
        self.space, self.cost, self.best = space, cost, space.best_witness(cost)
        region = space.problem.region
        ball = ball_of(region)
        self.norm: Norm = cost.norm or (ball[0] if ball else "l1")
        self._radius = ball[1] if ball and self.norm.startswith(ball[0]) else inf
        self._forced = space.base != region.centre
        self._most = int(min(region.l0, (space.movable | self._forced).sum()))
        self._fingerprint = space.random.random(len(space.base))
        self._polished: set[float] = set()
        self._rivals = space.rivals(1).aims
        self.pool = space.rivals(0)

    def _supports(self, steps: Floats) -> Bools:
        return np.asarray((steps != 0) | self._forced)

    def _counts(self, batch: Candidates) -> Ints:
        return np.asarray(self._supports(batch.steps).sum(axis=1))

    def _keys(self, batch: Candidates) -> Floats:
        """Equal for candidates that aim at one disjunct and move the same inputs the same ways."""
        return np.asarray(np.sign(batch.steps) @ self._fingerprint + np.pi * batch.aims)

    def _distinct(self, batch: Candidates) -> Candidates:
        batch = batch.best()
        return batch.take(np.sort(np.unique(self._keys(batch).round(9), return_index=True)[1]))

    def _totals(self, batch: Candidates) -> Floats:
        """The estimated cost of each candidate, or infinity. Among equal counts the smaller norm wins."""
        sizes = batch.scores**2 if self.cost.norm == "l2sq" else batch.scores
        sizes = sizes if self.cost.norm else 1e-3 * sizes / (1 + sizes)
        return np.where(self._crossed(batch), self._counts(batch) * self.cost.count + sizes, inf)

    def _crossed(self, batch: Candidates) -> Bools:
        return np.asarray((batch.scores < FAR) & (batch.scores <= self._radius * 1.01))

    @property
    def crossed(self) -> bool:
        return bool(self._crossed(self.pool).any())

    def admit(self, batch: Candidates, supports: Bools | None = None, refine: bool = False) -> None:
        """Settle the values of these candidates on their supports, and keep the best."""
        supports = self._supports(batch.steps) if supports is None else supports
        small = supports.sum(axis=1) <= self._most
        if not small.any():
            return
        rates = tuning.REFINING_RATES if refine else tuning.SETTLING_RATES
        settled = approach(self.space, self.norm, batch.take(small), rates, supports[small])
        pool = self._distinct(self.pool.join(settled))
        counts = self._counts(pool)
        rank = np.tril(counts[:, None] == counts).sum(axis=1)
        self.pool = pool.take(rank <= tuning.KEPT_PER_SIZE)

    def _moves(self, batch: Candidates, leak: Floats | None = None) -> tuple[Floats, Floats]:
        """For every input that has not moved, a long move downhill and the slope that it runs down."""
        space = self.space
        evaluation = space.evaluate(batch.steps, batch.aims)
        gradient = space.gradient(evaluation, batch.steps, leak=leak)
        slope, room = np.abs(gradient), room_against(gradient, space.low, space.high)
        if np.isinf(room).any():
            overshoot = 10 ** space.random.uniform(0.3, 2, (len(slope), 1))
            far = np.maximum(evaluation.worst, space.distances[batch.aims])[:, None] * overshoot / slope
            room = np.where(np.isinf(room), far, room).astype(space.dtype)
        return np.where(batch.steps == 0, np.copysign(room, -gradient), 0), slope

    def grow(self, batch: Candidates) -> None:
        """Beam search: add the inputs that lower the margin most, until some step crosses."""
        space, width = self.space, self.space.afford(tuning.BEAM, 4)
        # Every other candidate takes a leaky gradient, so each start is taken twice.
        batch = batch.take(np.arange(len(batch.aims)).repeat(2))
        last = batch = batch._replace(scores=np.ones(len(batch.aims)))
        while not space.expired and (spare := self._most - self._counts(batch).min()) > 0:
            each = np.arange(len(batch.aims))[:, None]
            moves, slope = self._moves(batch, space.leaky_slopes(len(each)) * (each.T % 2 > 0))
            gains = np.abs(moves) * slope
            order = np.argsort(-gains, axis=1)
            # Far from the boundary, several inputs join at once.
            needed = (gains[0, order[0]].cumsum() < batch.scores[0] * space.distances[batch.aims[0]]).sum()
            sure = min(needed, spare, 2 * self._counts(batch).min()) // 6
            steps = batch.steps.copy()
            steps[each, order[:, :sure]] += moves[each, order[:, :sure]]
            tried = order[:, sure : sure + tuning.BRANCHES]
            parents, inputs = each.repeat(tried.shape[1]), tried.ravel()
            useful = moves[parents, inputs] != 0
            if not useful.any():
                break
            parents, inputs = parents[useful], inputs[useful]
            steps, aims = steps[parents], batch.aims[parents]
            steps[np.arange(len(aims)), inputs] = moves[parents, inputs]
            left = space.evaluate(steps, aims).worst / space.distances[aims]
            last, batch = batch, self._distinct(Candidates(steps, aims, left)).best(width)
            if batch.scores[0] <= 0:
                break
        self.admit(batch.join(last))

    def trim(self, start: Floats) -> None:
        """Polish a point on its own support, and admit it cut down to the inputs that do most."""
        space, step = self.space, self.space.step(start)
        own = self._supports(step)
        if own.sum() <= self._most:
            self.best.offer(polished(space, self.norm, step, 0, own))
        evaluation = space.evaluate(step[None], np.zeros(1, int))
        gradient = space.gradient(evaluation, step[None])
        largest = max(1, min(own.sum(), self._most))
        sizes = np.unique(np.geomspace(1, largest, tuning.MUTANTS // 3).round().astype(int))
        offered = np.minimum(room_against(gradient, space.low, space.high), 4 * np.abs(step).max())
        for merit in (np.abs(step), np.abs(gradient) * (np.abs(step) + offered)):
            supports = top(np.tile(np.where(self._forced, inf, merit), (len(sizes), 1)), sizes) | self._forced
            self.admit(Candidates(step * supports, 0 * sizes, 0.0 * sizes), supports)

    def sample(self, count: int) -> None:
        """Random supports and values, which find what gradients miss."""
        space, largest = self.space, self._wanted()[1] if self.crossed else self._most
        sizes = space.random.integers(min(1, largest), largest + 1, count)
        merit = space.random.random((count, len(space.base))) + self._forced - ~space.movable
        batch = space.aim(space.scatter(count) * top(merit, sizes))
        norms = np.where(batch.scores <= 0, size(self.norm, batch.steps), FAR)
        totals = self._totals(batch._replace(scores=norms))
        cheapest, closest = np.lexsort((batch.scores, totals)), batch.scores.argsort()
        self.admit(batch.take(np.union1d(cheapest[: tuning.MUTANTS // 2], closest[: tuning.MUTANTS // 4])))

    def _wanted(self) -> tuple[int, int]:
        """The least and greatest sizes of support that could improve on the pool."""
        counts, totals = self._counts(self.pool), self._totals(self.pool)
        if np.isinf(totals.min()):
            return min(counts.max(), self._most), min(counts.max() + 2 + counts.max() // 4, self._most)
        if not self.cost.count:
            return self._most, self._most
        fewest, best = counts[totals < inf].min(), counts[totals.argmin()]
        # The larger the norm's part of the cost, the more inputs it may pay to add.
        most = best + 1 + int(min(totals.min() - best, 4 * best) / 4) if self.cost.norm else fewest - 1
        least = fewest - 1 - fewest // 6 if best <= fewest + 1 or not self.cost.norm else best - 2
        return max(least, 1), max(min(most, self._most), 1)

    def swap(self) -> None:
        """One round of mutants: each drops a few inputs at random and takes on the most promising."""
        space, random, count = self.space, self.space.random, self.space.afford(tuning.MUTANTS, 12)
        if not len(self.pool.aims) or not self._most:
            return
        fewest, most = self._wanted()
        sizes = random.integers(fewest, most + 1, count)
        misfit = np.abs(self._counts(self.pool) - sizes[:, None])
        parents = self.pool.take((misfit + random.exponential(1, misfit.shape)).argmin(axis=1))
        stay = np.minimum(self._counts(parents), sizes - random.choice([1, 1, 1, 2, 3], count))
        merit = np.abs(parents.steps) * random.exponential(1, parents.steps.shape)
        kept = (top(merit, stay) & (parents.steps != 0)) | self._forced
        retargeted = random.random(count) < tuning.RETARGETED_SHARE
        aims = np.where(retargeted, random.choice(self._rivals, count), parents.aims)
        batch = Candidates(parents.steps * kept, aims, parents.scores)
        leak = space.leaky_slopes(count) * (random.random(count) < tuning.LEAKY_SHARE)
        moves, slope = self._moves(batch, leak)
        # Under a norm, a steep input is worth having even if it has little room.
        power = random.uniform(0.3 if self.cost.norm else 1, 1, (count, 1)).astype(space.dtype)
        promise = slope * np.abs(moves) ** power * (1 + 0.2 * space.noise(count))
        promise[parents.steps != 0] *= 0.5
        supports = top(np.where(kept, inf, promise - ~space.movable), sizes)
        # Most new inputs start at the end of their range, where the gradient that matters is.
        reach = np.minimum(1, 2 * random.random((count, 1), space.dtype))
        self.admit(batch._replace(steps=batch.steps + moves * (supports & ~kept) * reach), supports)

    def finish(self, tries: int) -> Floats | None:
        """Polish the candidates that promise most, and the nearest misses among smaller supports."""
        leaders = np.argsort(self._totals(self.pool), kind="stable")[: 2 * tuning.KEPT_PER_SIZE]
        self.admit(self.pool.take(leaders), refine=True)
        totals, counts = self._totals(self.pool), self._counts(self.pool)
        for rank, row in enumerate(np.argsort(totals)[: min((totals < inf).sum(), 4 * tries)]):
            if totals[row] < self.best.upper * (1.003 if self.cost.norm and rank < tries else 1.0):
                self._polish(row)
        misses = np.flatnonzero(np.isinf(totals) & (counts * self.cost.count < self.best.upper))
        for row in misses[:tries]:
            if self.pool.scores[row] < (1 + tuning.SUPPORT_NEAR_MISS) * FAR:
                self._polish(row)
        return self.best.witness

    def _polish(self, row: int) -> None:
        key = round(float(self._keys(self.pool)[row]), 9)
        if key not in self._polished:
            self._polished.add(key)
            step = self.pool.steps[row]
            if self.cost.norm is None:
                self.best.offer(self.space.accept(step))
            support = self._supports(step)
            if not self.cost.count:
                # Inputs cost nothing up to the limit, so the steepest of the others join.
                slope = self._moves(self.pool.take(slice(row, row + 1)))[1]
                support = top(np.where(support, inf, slope), np.array([self._most]))[0]
            self.best.offer(polished(self.space, self.norm, step, int(self.pool.aims[row]), support))
