"""Proofs that cover the rounding of a float16 model.

The goal is widened by a bound on that rounding, and the wider goal is searched in real arithmetic. What
is proved of it holds for the model as it runs. Witnesses still come from the goal itself, so the
widened search is silent.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TypeAlias

from milpverify.arrays import Floats
from milpverify.network.model import Network
from milpverify.network.widening import widened_goal
from milpverify.problem import Outcome, Settings, is_closed
from milpverify.properties import Goal
from milpverify.reasons import Reason

Search: TypeAlias = Callable[[Network, Goal, Settings], Outcome]
"""One method on one region, for any network and goal."""

Box: TypeAlias = tuple[Floats, Floats]

# Each of the two searches for a minimum gets this share of the gap, which leaves the rest to the rounding.
SEARCH_GAP = 0.25


def decide_executed(search: Search, network: Network, stated: Goal, box: Box, settings: Settings) -> Outcome:
    """Any violation in a region that lies in the box, or a proof that the model as it runs has none."""
    widened = search(network.ideal, widened_goal(network, stated, *box), settings.silent)
    if widened.witness is None:
        return widened
    real = search(network, stated, settings)
    reason = Reason.FLOAT16 if real.proved else real.reason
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
    widened = search(network.ideal, goal, fine.silent)
    lower = min(widened.lower, real.lower)
    proved = real.proved and is_closed(lower, real.upper, settings.gap, resolution=0.0)
    timed_out = Reason.TIMED_OUT in (real.reason, widened.reason)
    reason = None if proved else Reason.TIMED_OUT if timed_out else Reason.FLOAT16
    return replace(real, proved=proved, lower=lower, reason=reason, effort=real.effort + widened.effort)
