"""The nearest violation under a norm: many candidates set out, and ever fewer are carried on."""

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.descent import FAR, anneal, approach, corner_of, explore, retreat
from milpverify.attacks.linear import size
from milpverify.attacks.space import Candidates, SearchSpace
from milpverify.attacks.walk import polished
from milpverify.regions import Cost, Norm


class NearestSearch:
    """`pool` holds the best candidate of each disjunct, best first."""

    def __init__(self, space: SearchSpace, cost: Cost, norm: Norm, effort: int) -> None:
        self.space, self.norm, self.best = space, norm, space.best_witness(cost)
        self.pool = approach(space, norm, space.rivals(effort), tuning.FIRST_LOOK).best()
        self._count, self._turns = space.afford(tuning.NEAREST_BATCH, 10), 0
        self._anneals = effort > 1 and not space.has_few_inputs
        self._secure(self.pool.take(slice(1)))

    def turn(self) -> None:
        space, norm, best = self.space, self.norm, self.best
        starts = batch = self._restarts()
        if space.has_few_inputs or self.pool.scores[0] >= FAR or (self._turns and best.witness is None):
            starts = batch = batch.join(self._sampled())
        seen, stages = self.pool, tuning.NEAREST_STAGES
        if self._anneals and self.pool.scores[0] < FAR:
            radius = float(size(norm, self.pool.steps[:1] + space.base_step)[0])
            batch = anneal(space, norm, batch if self._turns else self.pool.join(batch), radius)
            stages = ((1.0, tuning.COOLED_RATES), *stages[1:])
        for share, rates in stages:
            carried = batch if share == 1 else batch.best(round(share * self._count) + 1)
            batch = approach(space, norm, carried, rates)
            seen = seen.join(batch)
        batch = batch.best(1)
        if batch.scores[0] < best.upper * (1 + tuning.ESTIMATE_ERROR):
            self._polish(batch)
        if best.witness is None:
            self._polish(starts.take(space.evaluate(starts.steps, starts.aims).worst <= 0).take(slice(2)))
        seen = seen.best()
        self.pool = seen.take(np.sort(np.unique(seen.aims, return_index=True)[1]))
        self._turns += 1

    def adopt(self, witness: Floats | None) -> None:
        """Take a witness that another search found, and polish it."""
        if witness is not None:
            self.best.offer(witness)
            self._polish(self.space.aim(self.space.step(witness)[None]))

    def _secure(self, batch: Candidates) -> None:
        """In a heavy circuit a polish may never end, so each step is first lengthened into a witness."""
        for step in batch.steps if self.space.is_heavy else ():
            longer = (self.space.accept(step * (1 + share)) for share in tuning.LENGTHENINGS)
            self.best.offer(next((witness for witness in longer if witness is not None), None))

    def _polish(self, batch: Candidates) -> None:
        self._secure(batch)
        for step, aim in zip(batch.steps, batch.aims.tolist(), strict=True):
            self.best.offer(polished(self.space, self.norm, step, aim, self.space.movable))

    def _restarts(self) -> Candidates:
        """Random steps round the leader, and long ones towards each disjunct that could overtake it."""
        space, norm, pool, random = self.space, self.norm, self.pool, self.space.random
        close = pool.take(np.zeros(self._count // 3, int))
        noise = space.noise(len(close.aims))
        spread = size("l2", close.steps) / size("l2", noise) * random.uniform(0.3, 3, len(noise))
        steps: Floats = close.steps * random.random((len(noise), 1)) + noise * spread[:, None]
        close = close._replace(steps=space.clip(steps.astype(space.dtype)))
        count, tolerance = self._count - len(close.aims), 0.2 * (1 + self._turns % 3)
        behind = np.minimum(np.nan_to_num(pool.scores / pool.scores[0], nan=1.0) - 1, 1.0)
        shares = np.exp(-behind / tolerance).cumsum()
        far = pool.take(np.searchsorted(shares, (np.arange(count) + random.random()) / count * shares[-1]))
        if norm == "l1" and self._turns % 2 == 0:
            # Corners of an L1 ball try only the steepest few inputs, so they explore little.
            norm = "l2"
        radii = size(norm, pool.steps[:1] + space.base_step) * random.uniform(1, 1.8, count)
        steps = far.steps * random.random((count, 1), space.dtype)
        corner = corner_of(space, norm, radii.astype(space.dtype))
        return close.join(explore(space, far._replace(steps=steps), corner))

    def _sampled(self) -> Candidates:
        """Of random steps, the shortest that cross the boundary and then those that come closest."""
        space = self.space
        batch = space.aim(space.scatter(space.afford(tuning.RANDOM_STEPS, 32)))
        lengths = np.where(batch.scores <= 0, size(self.norm, batch.steps), np.inf)
        batch = batch.take(np.lexsort((batch.scores, lengths))[: self._count // 2])
        return retreat(space, batch, 5) if batch.scores[0] <= 0 else batch
