"""Which ball to prove next, for the best lower bound on a minimum by a given time."""

from math import log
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
        late = min((clock.now() - self.began) / (self.until - self.began), 1) if self.until > self.began else 0
        return self.top - (self.top - self.bottom) * late**2


class Climb:
    """Remembers the last two proofs. Time is taken to grow exponentially with the radius."""

    def __init__(self) -> None:
        self.radius, self.seconds, self.doubling = 0.0, 0.0, LARGEST_RADIUS

    def note(self, radius: float, seconds: float) -> None:
        """`doubling` becomes the step in the radius that doubled the time."""
        slower = max(seconds / self.seconds, 1.3) if self.seconds else 1.3
        self.radius, self.seconds, self.doubling = radius, seconds, abs(radius - self.radius) / log(slower, 2)

    def attempt(self, proved: float, ceiling: float, now: float, until: float) -> Attempt | None:
        """None if no worthwhile step fits in the time."""
        left = until - now
        if not proved:
            top = ceiling / 3
            return Attempt(top, top, now, now + 0.05 * left) if top >= SMALLEST_RADIUS else None
        room = left / max(self.seconds, 1e-4)
        if room < 1.2:
            return None
        reach = self.doubling * log(room, 2)
        if room > tuning.CLIMB_PATIENCE:
            step, seconds = min(reach / 2, (ceiling - proved) / 2), left / 3
        else:
            step, seconds = min(reach + self.doubling / 2, (ceiling - proved) * 2 / 3), left
        return Attempt(proved + step, proved, now, now + seconds) if step > 1e-3 * proved else None
