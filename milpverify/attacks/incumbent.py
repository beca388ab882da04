"""The cheapest witness so far."""

from math import inf

from milpverify.arrays import Bools, Floats
from milpverify.attacks.landscape import Landscape
from milpverify.attacks.walk import cheapest_on_support
from milpverify.regions import Cost, Norm, Region


def ball_of(region: Region) -> tuple[Norm, float] | None:
    """The L2 or L1 ball that bounds a region; of two, the one that reaches less far along a diagonal."""
    if region.l1 == region.l2 == inf:
        return None
    return ("l2", region.l2) if region.l2 * (len(region.centre) / 2) ** 0.5 < region.l1 else ("l1", region.l1)


class Incumbent:
    def __init__(self, land: Landscape, cost: Cost) -> None:
        self.land, self.cost = land, cost
        self.witness: Floats | None = None
        self.value = inf

    def offer(self, witness: Floats | None) -> None:
        if (
            witness is not None
            and (value := float(self.cost.of(self.land.problem.region, witness))) < self.value
        ):
            self.witness, self.value = witness, value

    def polish(self, norm: Norm | None, step: Floats, aim: int, support: Bools, crossings: int = 20) -> None:
        """Offer the polished step, or else the step as it is."""
        land, problem = self.land, self.land.problem
        start = land.point(step)
        witness = cheapest_on_support(
            problem, norm, start, problem.goal[aim], support, land.deadline, crossings
        )
        self.offer(land.accept(step) if witness is None else witness)
