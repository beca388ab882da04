"""Any violation within a bounded region, by lowering the margin."""

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.descent import corner_of, descend, explore, within_balls
from milpverify.attacks.polish import polish
from milpverify.attacks.space import SearchSpace, ball_of, rivals_at_once


def lower_margin(space: SearchSpace, turn: int) -> Floats | None:
    """One batch of descents. Later turns look at more of the disjuncts or, in a heavy circuit, at others."""
    count, rivals = space.afford(tuning.DESCENT_BATCH, 8), space.rivals(1 + turn)
    if space.is_heavy:
        width = min(rivals_at_once(space.passes.work), len(rivals.aims))
        rivals = rivals.take((turn * width + np.arange(width)) % len(rivals.aims))
    corner = corner_of(space, *(ball_of(space.problem.region) or ("linf", np.inf)))
    batch = rivals.take((len(rivals.aims) * space.random.random(count) ** 2).astype(int))
    batch = explore(space, batch, corner)
    if turn == 0 or space.is_heavy:
        batch = rivals.join(batch)
    if space.has_few_inputs or turn % 2:
        samples = space.afford(tuning.DESCENT_SAMPLES, 32) if space.has_few_inputs else count
        batch = batch.join(space.aim(within_balls(space, space.scatter(samples))).best(count))
    for share, rates in tuning.DESCENT_STAGES:
        starts = batch if share == 1 else batch.best(round(share * count))
        for batch in descend(space, starts, corner, rates):
            if (batch.scores <= 0).any():
                witness = space.accept(within_balls(space, batch.best(1).steps)[0])
                if witness is not None:
                    return witness
    (step,), (aim,), (margin,) = batch.best(1)
    near = tuning.NEAR_MISS_OF_FEW if space.has_few_inputs else tuning.NEAR_MISS
    if space.expired or not margin < near * 3 ** (turn % 4) * space.distances[aim]:
        return None
    return polish(space.problem, None, space.point(step), space.problem.goal[aim], space.deadline)
