"""Any violation within a bounded region, by lowering the margin."""

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.descent import corner_of, descend, wander, within_balls
from milpverify.attacks.incumbent import ball_of
from milpverify.attacks.landscape import Landscape
from milpverify.attacks.polish import polish

LANES, SAMPLES = 24, 1024
# The share of the lanes that each stage carries on, and the rates of its steps.
STAGES = ((1.0, np.geomspace(0.6, 0.25, 5)), (0.3, np.geomspace(0.25, 0.02, 16)))
# A descent that leaves less than this share of the margin is worth the linear programs of a polish.
# With few inputs those are cheap, and descents settle less well. Later turns are less choosy.
NEAR_MISS, NEAR_MISS_OF_FEW = 0.01, 0.05


def lower_margin(land: Landscape, turn: int) -> Floats | None:
    """One batch of descents. Later turns look at more of the disjuncts."""
    count, rivals = land.afford(LANES, 8), land.rivals(1 + turn)
    corner = corner_of(land, *(ball_of(land.problem.region) or ("linf", np.inf)))
    lanes = rivals.take((len(rivals.aims) * land.random.random(count) ** 2).astype(int))
    lanes = wander(land, lanes, corner)
    if turn == 0:
        lanes = rivals.join(lanes)
    if land.has_few_inputs or turn % 2:
        samples = land.afford(SAMPLES, 32) if land.has_few_inputs else count
        lanes = lanes.join(land.aim(within_balls(land, land.scatter(samples))).best(count))
    for share, rates in STAGES:
        starts = lanes if share == 1 else lanes.best(round(share * count))
        for lanes in descend(land, starts, corner, rates):
            if (lanes.scores <= 0).any():
                witness = land.accept(within_balls(land, lanes.best(1).steps)[0])
                if witness is not None:
                    return witness
    (step,), (aim,), (margin,) = lanes.best(1)
    near = NEAR_MISS_OF_FEW if land.has_few_inputs else NEAR_MISS
    if land.expired or not margin < near * 3 ** (turn % 4) * land.distances[aim]:
        return None
    return polish(land.problem, None, land.point(step), land.problem.goal[aim], land.deadline)
