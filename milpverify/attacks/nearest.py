"""The nearest violation under a norm: many lanes set out, and ever fewer are carried on."""

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.descent import FAR, approach, corner_of, retreat, wander
from milpverify.attacks.incumbent import Incumbent
from milpverify.attacks.landscape import Landscape, Lanes
from milpverify.attacks.linear import size
from milpverify.regions import Cost, Norm

# Lanes that set out in each turn.
LANES = 40
FIRST_LOOK = np.array([1, 0.6, 0.5, 0.4])
# The share of the lanes that each stage carries on, and the rates of its steps.
STAGES = (
    (1.0, np.geomspace(0.6, 0.3, 6)),
    (0.5, np.geomspace(0.35, 0.15, 8)),
    (0.2, np.geomspace(0.2, 0.02, 18)),
)
# A settled lane's score is about this close to what polishing makes of it.
ESTIMATE_ERROR = 2e-3


class NearestSearch:
    """`pool` holds the best lane of each disjunct, best first."""

    def __init__(self, land: Landscape, cost: Cost, norm: Norm, effort: int) -> None:
        self.land, self.norm, self.best = land, norm, Incumbent(land, cost)
        self.pool = approach(land, norm, land.rivals(effort), FIRST_LOOK).best()
        self._count, self._turns = land.afford(LANES, 10), 0

    def turn(self) -> None:
        land, norm, best = self.land, self.norm, self.best
        starts = lanes = self._restarts()
        if land.has_few_inputs or self.pool.scores[0] >= FAR or (self._turns and best.witness is None):
            starts = lanes = lanes.join(self._sampled())
        seen = self.pool
        for share, rates in STAGES:
            lanes = approach(
                land, norm, lanes if share == 1 else lanes.best(round(share * self._count) + 1), rates
            )
            seen = seen.join(lanes)
        lanes = lanes.best(1)
        if lanes.scores[0] < best.value * (1 + ESTIMATE_ERROR):
            self._polish(lanes)
        if best.witness is None:
            self._polish(starts.take(land.read(starts.steps, starts.aims).worst <= 0).take(slice(2)))
        seen = seen.best()
        self.pool = seen.take(np.sort(np.unique(seen.aims, return_index=True)[1]))
        self._turns += 1

    def adopt(self, witness: Floats | None) -> None:
        """Take a witness that another search found, and polish it."""
        if witness is not None:
            self.best.offer(witness)
            self._polish(self.land.aim(self.land.step(witness)[None]))

    def _polish(self, lanes: Lanes) -> None:
        for step, aim in zip(lanes.steps, lanes.aims.tolist(), strict=True):
            self.best.polish(self.norm, step, aim, self.land.movable)

    def _restarts(self) -> Lanes:
        """Random steps round the leader, and wanderers towards each disjunct that could overtake it."""
        land, norm, pool, random = self.land, self.norm, self.pool, self.land.random
        close = pool.take(np.zeros(self._count // 3, int))
        noise = land.noise(len(close.aims))
        spread = size("l2", close.steps) / size("l2", noise) * random.uniform(0.3, 3, len(noise))
        steps: Floats = close.steps * random.random((len(noise), 1)) + noise * spread[:, None]
        close = close._replace(steps=land.clip(steps.astype(land.dtype)))
        count, tolerance = self._count - len(close.aims), 0.2 * (1 + self._turns % 3)
        behind = np.minimum(np.nan_to_num(pool.scores / pool.scores[0], nan=1.0) - 1, 1.0)
        shares = np.exp(-behind / tolerance).cumsum()
        far = pool.take(np.searchsorted(shares, (np.arange(count) + random.random()) / count * shares[-1]))
        if norm == "l1" and self._turns % 2 == 0:
            # Corners of an L1 ball try only the steepest few inputs, so they explore little.
            norm = "l2"
        radii = (size(norm, pool.steps[:1] + land.head_start) * random.uniform(1, 1.8, count)).astype(
            land.dtype
        )
        steps = far.steps * random.random((count, 1), land.dtype)
        return close.join(wander(land, far._replace(steps=steps), corner_of(land, norm, radii)))

    def _sampled(self) -> Lanes:
        """Of random steps, the shortest that cross the boundary and then those that come closest."""
        land = self.land
        lanes = land.aim(land.scatter(land.afford(256, 32)))
        lengths = np.where(lanes.scores <= 0, size(self.norm, lanes.steps), np.inf)
        lanes = lanes.take(np.lexsort((lanes.scores, lengths))[: self._count // 2])
        return retreat(land, lanes, 5) if lanes.scores[0] <= 0 else lanes
