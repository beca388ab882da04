"""Attacks that change few inputs: a beam search for a first support, then swaps of its members."""

from math import inf

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.descent import FAR, approach
from milpverify.attacks.incumbent import Incumbent, ball_of
from milpverify.attacks.landscape import Landscape, Lanes
from milpverify.attacks.linear import room_against, size, top
from milpverify.regions import Cost, Norm

# Steps in the beam, inputs tried for each, and steps kept for each size of support.
BEAM, BRANCHES, KEPT = 16, 6, 6
# Mutants in a round of swaps, and the rates at which their values settle.
MUTANTS, SETTLING = 48, np.array([1.0, 0.7, 0.4, 0.0])
REFINING = np.geomspace(0.4, 0.05, 10)
# The shares of the mutants that aim at another disjunct, and that choose inputs by a hazy gradient.
DEFECTORS, HAZY = 0.2, 0.4
# A support that leaves less than this share of the margin may still cross once it is polished.
NEAR_MISS = 0.05


class SupportSearch:
    """Keeps a pool of the best lanes of each size. Serves counts, and norms within an L0 ball."""

    def __init__(self, land: Landscape, cost: Cost) -> None:
        self.land, self.cost, self.best = land, cost, Incumbent(land, cost)
        region = land.problem.region
        ball = ball_of(region)
        self.norm: Norm = cost.norm or (ball[0] if ball else "l1")
        self._radius = ball[1] if ball and self.norm.startswith(ball[0]) else inf
        self._forced = land.base != region.centre
        self._most = int(min(region.l0, (land.movable | self._forced).sum()))
        self._fingerprint = land.random.random(len(land.base))
        self._polished: set[float] = set()
        self._rivals = land.rivals(1).aims
        self.pool = land.rivals(0)

    def _supports(self, steps: Floats) -> Bools:
        return np.asarray((steps != 0) | self._forced)

    def _counts(self, lanes: Lanes) -> Ints:
        return np.asarray(self._supports(lanes.steps).sum(axis=1))

    def _keys(self, lanes: Lanes) -> Floats:
        """Equal for lanes that aim at one disjunct and move the same inputs the same ways."""
        return np.asarray(np.sign(lanes.steps) @ self._fingerprint + np.pi * lanes.aims)

    def _distinct(self, lanes: Lanes) -> Lanes:
        lanes = lanes.best()
        return lanes.take(np.sort(np.unique(self._keys(lanes).round(9), return_index=True)[1]))

    def _totals(self, lanes: Lanes) -> Floats:
        """The estimated cost of each lane, or infinity. Among equal counts the smaller norm wins."""
        sizes = lanes.scores**2 if self.cost.norm == "l2sq" else lanes.scores
        sizes = sizes if self.cost.norm else 1e-3 * sizes / (1 + sizes)
        return np.where(self._crossed(lanes), self._counts(lanes) * self.cost.count + sizes, inf)

    def _crossed(self, lanes: Lanes) -> Bools:
        return np.asarray((lanes.scores < FAR) & (lanes.scores <= self._radius * 1.01))

    @property
    def crossed(self) -> bool:
        return bool(self._crossed(self.pool).any())

    def admit(self, lanes: Lanes, supports: Bools | None = None, rates: Floats = SETTLING) -> None:
        """Settle the values of these lanes on their supports, and keep the best."""
        supports = self._supports(lanes.steps) if supports is None else supports
        small = supports.sum(axis=1) <= self._most
        if not small.any():
            return
        settled = approach(self.land, self.norm, lanes.take(small), rates, supports[small])
        pool = self._distinct(self.pool.join(settled))
        counts = self._counts(pool)
        rank = np.tril(counts[:, None] == counts).sum(axis=1)
        self.pool = pool.take(rank <= KEPT)

    def _moves(self, lanes: Lanes, haze: Floats | None = None) -> tuple[Floats, Floats]:
        """For every input that has not moved, a long move downhill and the slope that it runs down."""
        land = self.land
        reading = land.read(lanes.steps, lanes.aims)
        gradient = land.gradient(reading, lanes.steps, haze)
        slope, room = np.abs(gradient), room_against(gradient, land.low, land.high)
        if np.isinf(room).any():
            overshoot = 10 ** land.random.uniform(0.3, 2, (len(slope), 1))
            far = np.maximum(reading.worst, land.distances[lanes.aims])[:, None] * overshoot / slope
            room = np.where(np.isinf(room), far, room).astype(land.dtype)
        return np.where(lanes.steps == 0, np.copysign(room, -gradient), 0), slope

    def grow(self, lanes: Lanes) -> None:
        """Beam search: add the inputs that lower the margin most, until some step crosses."""
        land, width = self.land, self.land.afford(BEAM, 4)
        # Every other lane looks through a haze, so each start is taken twice.
        lanes = lanes.take(np.arange(len(lanes.aims)).repeat(2))
        last = lanes = lanes._replace(scores=np.ones(len(lanes.aims)))
        while not land.expired and (spare := self._most - self._counts(lanes).min()) > 0:
            moves, slope = self._moves(
                lanes, land.haze(len(lanes.aims)) * (np.arange(len(lanes.aims)) % 2 > 0)
            )
            gains = np.abs(moves) * slope
            order = np.argsort(-gains, axis=1)
            # Far from the boundary, several inputs join at once.
            needed = (gains[0, order[0]].cumsum() < lanes.scores[0] * land.distances[lanes.aims[0]]).sum()
            sure, each = (
                min(needed, spare, 2 * self._counts(lanes).min()) // 6,
                np.arange(len(order))[:, None],
            )
            steps = lanes.steps.copy()
            steps[each, order[:, :sure]] += moves[each, order[:, :sure]]
            tried = order[:, sure : sure + BRANCHES]
            parents, inputs = each.repeat(tried.shape[1]), tried.ravel()
            useful = moves[parents, inputs] != 0
            if not useful.any():
                break
            parents, inputs = parents[useful], inputs[useful]
            steps, aims = steps[parents], lanes.aims[parents]
            steps[np.arange(len(aims)), inputs] = moves[parents, inputs]
            left = land.read(steps, aims).worst / land.distances[aims]
            last, lanes = lanes, self._distinct(Lanes(steps, aims, left)).best(width)
            if lanes.scores[0] <= 0:
                break
        self.admit(lanes.join(last))

    def trim(self, start: Floats) -> None:
        """Polish a point on its own support, and admit it cut down to the inputs that do most."""
        land, step = self.land, self.land.step(start)
        own = self._supports(step)
        if own.sum() <= self._most:
            self.best.polish(self.norm, step, 0, own)
        reading = land.read(step[None], np.zeros(1, int))
        gradient = land.gradient(reading, step[None])
        sizes = np.unique(
            np.geomspace(1, max(1, min(own.sum(), self._most)), MUTANTS // 3).round().astype(int)
        )
        offered = np.minimum(room_against(gradient, land.low, land.high), 4 * np.abs(step).max())
        for merit in (np.abs(step), np.abs(gradient) * (np.abs(step) + offered)):
            supports = top(np.tile(np.where(self._forced, inf, merit), (len(sizes), 1)), sizes) | self._forced
            self.admit(Lanes(step * supports, 0 * sizes, 0.0 * sizes), supports)

    def sample(self, count: int) -> None:
        """Random supports and values, which find what gradients miss."""
        land, largest = self.land, self._wanted()[1] if self.crossed else self._most
        sizes = land.random.integers(min(1, largest), largest + 1, count)
        merit = land.random.random((count, len(land.base))) + self._forced - ~land.movable
        lanes = land.aim(land.scatter(count) * top(merit, sizes))
        totals = self._totals(
            lanes._replace(scores=np.where(lanes.scores <= 0, size(self.norm, lanes.steps), FAR))
        )
        cheapest, closest = np.lexsort((lanes.scores, totals)), lanes.scores.argsort()
        self.admit(lanes.take(np.union1d(cheapest[: MUTANTS // 2], closest[: MUTANTS // 4])))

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
        land, random, count = self.land, self.land.random, self.land.afford(MUTANTS, 12)
        if not len(self.pool.aims) or not self._most:
            return
        fewest, most = self._wanted()
        sizes = random.integers(fewest, most + 1, count)
        misfit = np.abs(self._counts(self.pool) - sizes[:, None])
        parents = self.pool.take((misfit + random.exponential(1, misfit.shape)).argmin(axis=1))
        stay = np.minimum(self._counts(parents), sizes - random.choice([1, 1, 1, 2, 3], count))
        merit = np.abs(parents.steps) * random.exponential(1, parents.steps.shape)
        kept = (top(merit, stay) & (parents.steps != 0)) | self._forced
        aims = np.where(random.random(count) < DEFECTORS, random.choice(self._rivals, count), parents.aims)
        lanes = Lanes(parents.steps * kept, aims, parents.scores)
        moves, slope = self._moves(lanes, land.haze(count) * (random.random(count) < HAZY))
        # Under a norm, a steep input is worth having even if it has little room.
        power = random.uniform(0.3 if self.cost.norm else 1, 1, (count, 1)).astype(land.dtype)
        promise = slope * np.abs(moves) ** power * (1 + 0.2 * land.noise(count))
        promise[parents.steps != 0] *= 0.5
        supports = top(np.where(kept, inf, promise - ~land.movable), sizes)
        # Most new inputs start at the end of their range, where the gradient that matters is.
        reach = np.minimum(1, 2 * random.random((count, 1), land.dtype))
        self.admit(lanes._replace(steps=lanes.steps + moves * (supports & ~kept) * reach), supports)

    def finish(self, tries: int) -> Floats | None:
        """Polish the lanes that promise most, and the nearest misses among smaller supports."""
        self.admit(
            self.pool.take(np.argsort(self._totals(self.pool), kind="stable")[: 2 * KEPT]), rates=REFINING
        )
        totals, counts = self._totals(self.pool), self._counts(self.pool)
        for rank, lane in enumerate(np.argsort(totals)[: min((totals < inf).sum(), 4 * tries)]):
            if totals[lane] < self.best.value * (1.003 if self.cost.norm and rank < tries else 1.0):
                self._polish(lane)
        misses = np.flatnonzero(np.isinf(totals) & (counts * self.cost.count < self.best.value))
        for lane in misses[:tries]:
            if self.pool.scores[lane] < (1 + NEAR_MISS) * FAR:
                self._polish(lane)
        return self.best.witness

    def _polish(self, lane: int) -> None:
        key = round(float(self._keys(self.pool)[lane]), 9)
        if key not in self._polished:
            self._polished.add(key)
            step = self.pool.steps[lane]
            if self.cost.norm is None:
                self.best.offer(self.land.accept(step))
            support = self._supports(step)
            if not self.cost.count:
                # Inputs cost nothing up to the limit, so the steepest of the others join.
                slope = self._moves(self.pool.take(slice(lane, lane + 1)))[1]
                support = top(np.where(support, inf, slope), np.array([self._most]))[0]
            self.best.polish(self.norm, step, int(self.pool.aims[lane]), support)
