"""Finding the scale of a minimum, by searching ever larger balls until one holds a witness."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from milpverify.attacks.incumbent import BestWitness
from milpverify.problem import Outcome
from milpverify.reasons import Reason


class Radii(NamedTuple):
    """From `first` to at least `last`. `widen` gives the next radius, from one and whether it was proved.

    A ball that only touches the goal is undecided, and the next will cut into it. So growth ends only after
    `patience` undecided balls in a row. While nothing at all is proved, it goes on at least to `usual`.
    """

    first: float
    last: float
    widen: Callable[[float, bool], float]
    patience: int = 3
    usual: float = 0.0


def grow(best: BestWitness, search: Callable[[float], Outcome], radii: Radii) -> Outcome:
    """Search balls until `best` has a witness or a proof that there is none, or until there is no hope.

    `search(radius)` hands its findings to `best`. Its outcome says whether the ball was settled, and has the
    reason to report if growth ends there.
    """
    radius, undecided = radii.first, 0
    while best.settings.remaining > 0:
        ball = search(radius)
        if best.witness is not None or best.lower == inf or ball.reason is Reason.TIMED_OUT:
            return best.outcome(ball.proved, ball.reason, ball.detail)
        wider, undecided = radii.widen(radius, ball.proved), 0 if ball.proved else undecided + 1
        hopeless = undecided >= radii.patience and (best.lower > 0 or wider >= radii.usual)
        if (hopeless or radius >= radii.last) and best.settings.remaining > 0:
            return best.outcome(False, ball.reason, ball.detail)
        radius = wider
    return best.outcome(reason=Reason.TIMED_OUT)
