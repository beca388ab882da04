"""Proofs that cover the rounding of a float16 model.

The goal is widened by a bound on that rounding, and the wider goal is searched in real arithmetic. What
is proved of it holds for the model as it runs. Witnesses still come from the goal itself.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TypeAlias

from milpverify.arrays import Floats
from milpverify.network.model import Network
from milpverify.network.widening import widened_goal
from milpverify.problem import TIMED_OUT, Outcome, Settings
from milpverify.properties import Goal

Search: TypeAlias = Callable[[Network, Goal, Settings], Outcome]
"""One method on one region, for any network and goal."""

Box: TypeAlias = tuple[Floats, Floats]

# Each of the two searches for a minimum gets this share of the gap, which leaves the rest to the rounding.
SEARCH_GAP = 0.25

WITHIN_ROUNDING = "the model's float16 rounding could meet the goal where real arithmetic does not"


def decide_executed(search: Search, network: Network, stated: Goal, box: Box, settings: Settings) -> Outcome:
    """Any violation in a region that lies in the box, or a proof that the model as it runs has none."""
    widened = search(network.ideal, widened_goal(network, stated, *box), _silent(settings))
    if widened.witness is None:
        return widened
    real = search(network, stated, settings)
    reason = WITHIN_ROUNDING if real.proved else real.reason
    return replace(real, proved=False, reason=reason, effort=widened.effort + real.effort)


def minimize_executed(
    search: Search, network: Network, stated: Goal, box_within: Callable[[float], Box], settings: Settings
) -> Outcome:
    """The cheapest violation, with a `lower` that holds for the model as it runs.

    `box_within(cost)` is a box round all points of the region that cost at most that much.
    """
    fine = replace(settings, gap=SEARCH_GAP * settings.gap)
    first = replace(
        fine,
        deadline=settings.deadline - (settings.remaining / 2 if settings.deadline < inf else 0),
        progress=lambda outcome: settings.progress(replace(outcome, lower=0.0)),
    )
    real = search(network, stated, first)
    if real.lower == 0:
        return real
    goal = widened_goal(network, stated, *box_within(real.lower))
    widened = search(network.ideal, goal, _silent(fine))
    lower = min(widened.lower, real.lower)
    proved = real.proved and (lower == inf or real.upper - lower <= settings.gap * real.upper < inf)
    timed_out = TIMED_OUT in (real.reason, widened.reason)
    reason = "" if proved else TIMED_OUT if timed_out else WITHIN_ROUNDING
    return replace(real, proved=proved, lower=lower, reason=reason, effort=real.effort + widened.effort)


def _silent(settings: Settings) -> Settings:
    """A point that meets only the widened goal is no witness, so nobody may hear of it."""
    return replace(settings, progress=Settings().progress)
