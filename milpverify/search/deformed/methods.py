"""Which search answers which question about a deformation.

A search along a curve needs none of the ordinary search's kernels, so they are imported where they are used.
"""

from dataclasses import replace
from math import inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.incumbent import BestWitness
from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformation, Deformed
from milpverify.contours.intervals import Interval
from milpverify.contours.lifting import Lift
from milpverify.errors import InputError
from milpverify.network.model import Network
from milpverify.problem import SEARCH_SHARE, Outcome, Problem, Settings
from milpverify.properties import Goal
from milpverify.reasons import Reason
from milpverify.regions import COSTS
from milpverify.search.deformed.clearing import cleared
from milpverify.search.deformed.costs import Objective, ParameterCost, StepCost
from milpverify.search.deformed.curve import is_traceable, legs
from milpverify.search.deformed.lifted import Linear
from milpverify.search.deformed.question import DeformedQuestion
from milpverify.search.deformed.trace import CurveSearch
from milpverify.search.growth import Radii, grow


def prepare(network: Network, region: Deformed | None = None, cost: str | None = None) -> None:
    """Load the kernels that questions like this one need, so that none of them pays for that."""
    region = region and replace(region, unlimited=DEFORMATION_COSTS.get(cost or "", ()))
    if region is None or is_traceable(region):
        origin = Deformed(np.zeros(network.inputs), "xxyy", Deformation(scale=(0, 1)))
        next(legs(network.circuit, origin, 1, 1))
    if region and (cost in COSTS or not is_traceable(region)):
        from milpverify.search.warm_up import warm_up

        warm_up()


def decide_deformed(network: Network, region: Deformed, stated: Goal, settings: Settings) -> Outcome:
    """A deformation that meets the goal, with its parameters, or a proof that there is none."""
    question = _question(network, region, stated)
    if not question.goal:
        return Outcome(proved=True)
    if settings.method != "exact":
        return _decide_linear(Linear(question, f"--method {settings.method}"), settings)
    if is_traceable(region) and (outcome := CurveSearch(question, settings).decide()):
        return outcome
    from milpverify.search.deformed.split import Splitter, has_many_dimensions

    if has_many_dimensions(region) and Lift(region, region.nearest).is_linear:
        return _decide_linear(Linear(question, ""), settings)
    return Splitter(question, Interval(*region.ends), BestWitness(None, settings), None).run()


def minimize_deformed(
    network: Network,
    region: Deformed,
    stated: Goal,
    cost: str,
    settings: Settings,
    weights: Floats | None = None,
) -> Outcome:
    """The cheapest deformation that meets the goal, under a deformation's cost or a norm of the step."""
    region = replace(region, unlimited=DEFORMATION_COSTS.get(cost, ()))
    question = _question(network, region, stated)
    if not question.goal:
        return Outcome(proved=True, lower=inf)
    if cost not in DEFORMATION_COSTS:
        if settings.method != "exact" or region.jitters:
            obstacle = "--linf jitter" if region.jitters else f"--method {settings.method}"
            asked = f"--minimize {cost} with {obstacle}"
            raise InputError(f"{asked} searches only a deformation's box: add --box")
        return _split(question, StepCost(question, cost, weights), settings)
    objective = ParameterCost(question, cost)
    if settings.method != "exact":
        from milpverify.search.clearing import minimize_clearly

        linear = _costed(question, cost, f"--method {settings.method}")
        norm = COSTS["l2" if len(region.free) > 1 else "linf"]
        return linear.restate(minimize_clearly(linear.problem, norm, _restating(linear, settings)))
    traceable = is_traceable(region) and tuple(region.free) == DEFORMATION_COSTS[cost]
    if traceable and (outcome := CurveSearch(question, settings, objective).minimize()):
        return outcome
    return _split(question, objective, settings)


def linear_problem(network: Network, region: Deformed, stated: Goal, cost: str | None = None) -> Problem:
    """The problem whose inputs are the free parameters and then any jitter, if the deformation is linear.

    With a deformation's `cost`, that is the distance from the centre of the problem's region.
    """
    if cost is None:
        return Linear(_question(network, region, stated), "export").problem
    if cost not in DEFORMATION_COSTS:
        raise InputError(f"export takes --minimize {cost} only over a deformation's box: add --box")
    region = replace(region, unlimited=DEFORMATION_COSTS[cost])
    return _costed(_question(network, region, stated), cost, "export").problem


def _question(network: Network, region: Deformed, stated: Goal) -> DeformedQuestion:
    if region.deformation.perspective:
        _check_pole(region)
    return DeformedQuestion(network, region, stated)


def _check_pole(region: Deformed) -> None:
    ranges = {name: region.ranges[name] for name in region.unlimited}
    if not np.isfinite(list(ranges.values())).all():
        raise InputError(
            "--perspective reaches its pole unless the minimised deformation has a range: give one"
        )
    enclosing_box(region.sample, region.layout, replace(region.deformation, **ranges))  # type: ignore[arg-type]


def _costed(question: DeformedQuestion, cost: str, needed_by: str) -> Linear:
    """The linear problem, if its inputs are just what the cost measures."""
    region = question.region
    if cost == "rotation" or region.jitters or tuple(region.free) != DEFORMATION_COSTS[cost]:
        raise InputError(
            f"{needed_by} can minimise a shift, scale or shear only, with nothing else varying; "
            f"--minimize {cost} here needs `attack --method exact`"
        )
    return Linear(question, needed_by)


def _restating(linear: Linear, settings: Settings) -> Settings:
    return replace(settings, progress=lambda outcome: settings.progress(linear.restate(outcome)))


def _decide_linear(linear: Linear, settings: Settings) -> Outcome:
    from milpverify.search.clearing import decide_clearly

    return linear.restate(decide_clearly(linear.problem, _restating(linear, settings)))


def _split(question: DeformedQuestion, objective: Objective, settings: Settings) -> Outcome:
    outcome = _split_outwards(question, objective, replace(settings, gap=SEARCH_SHARE * settings.gap))
    return cleared(question, objective, outcome, settings.gap)


def _split_outwards(question: DeformedQuestion, objective: Objective, settings: Settings) -> Outcome:
    """Minimise over ever larger parts of an unlimited range, so that cells near the identity stay small."""
    from milpverify.search.deformed.horizon import holds_beyond
    from milpverify.search.deformed.split import Splitter

    region, best = question.region, BestWitness(objective.price, settings, objective.resolution)
    if np.isfinite(region.ends).all():
        return Splitter(question, Interval(*region.ends), best, objective).run()
    unit, far = region.unit(region.unlimited[0]), region.far(region.unlimited[0])

    def search(reach: float) -> Outcome:
        ends = np.where(np.isfinite(region.ends), region.ends, region.nearest + np.outer([-1, 1], [reach]))
        inside = Splitter(question, Interval(*ends), best, objective).run(beyond=reach)
        if not inside.proved or best.witness is not None:
            return inside
        if reach > unit and (holds_beyond(question, reach, settings) or _is_out_of_reach(question)):
            best.raise_lower(inf)
        return Outcome(proved=True, reason=Reason.UNLIMITED)

    found = grow(best, search, Radii(unit, far, lambda reach, _: reach * tuning.REACH_GROWTH, patience=1))
    # A witness in a corner of its box may cost more than a point outside. One more box holds all of those.
    return search(best.upper) if found.proved and not best.closed else found


def _is_out_of_reach(question: DeformedQuestion) -> bool:
    """This covers margins that stay constant, which vanish when divided by the distance."""
    from milpverify.bounding.root import out_of_reach

    region = question.region
    return Lift(region, region.nearest).is_linear and out_of_reach(Linear(question, "").problem)
