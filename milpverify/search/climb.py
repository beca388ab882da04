"""Which ball to prove next, for the best lower bound on a minimum by a given time."""

from math import log2
from typing import NamedTuple

from milpverify import clock, tuning

# No ball is larger or smaller than this, so that its bounds stay well within the range of float32.
LARGEST_RADIUS, SMALLEST_RADIUS = 1e30, 1e-30


class Attempt(NamedTuple):
    """A ball that shrinks from `top` to `bottom` while it is searched, at first slowly.

    What was proved stays so in a smaller ball. So an attempt that was too bold ends lower, and is not lost.
    """

    top: float
    bottom: float
    began: float
    until: float

    def radius(self) -> float:
        late = (
            min((clock.now() - self.began) / (self.until - self.began), 1) if self.until > self.began else 0
        )
        return self.top - (self.top - self.bottom) * late**3


def next_attempt(proved: float, ceiling: float, last_seconds: float, until: float) -> Attempt | None:
    """The step from a radius that took `last_seconds` to prove. None if no worthwhile one fits in the time.

    The time is taken to double with each share CLIMB_DOUBLING of the way to the ceiling. A step spends half
    of the doublings that are left, and the last step spends all of them.
    """
    now = clock.now()
    if not proved:
        top = ceiling / 3
        return Attempt(top, top, now, now + 0.05 * (until - now)) if top >= SMALLEST_RADIUS else None
    doublings = log2(max(until - now, 1e-9) / max(last_seconds, 1e-4))
    is_last = doublings < tuning.LAST_CLIMB_DOUBLINGS
    share = min(tuning.CLIMB_DOUBLING * (doublings if is_last else doublings / 2), tuning.LONGEST_CLIMB)
    step, end = share * (ceiling - proved), until if is_last else now + (until - now) / 3
    return Attempt(proved + step, proved, now, end) if step > 1e-3 * proved else None
