"""From a query and one sample to a search, and from its outcome to a result."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from milpverify import clock
from milpverify.api.queries import Query
from milpverify.arrays import Floats
from milpverify.attacks.depth import is_tie
from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import DEFORMATION_COSTS, identity
from milpverify.network import heads
from milpverify.network.model import Label, Network
from milpverify.problem import Outcome, Settings
from milpverify.properties import Goal, StackedGoal
from milpverify.reasons import Reason
from milpverify.regions import COSTS
from milpverify.results import Attack, Certificate
from milpverify.search.executed import decide_executed, minimize_executed
from milpverify.witness.replay import make_problem, run

BOX_NOTE = "a witness in the enclosing box may be no real deformation; without --box it is one"
TIE_NOTE = "a tie: the witness meets the goal only to within rounding, so another runtime may disagree"


@dataclass(frozen=True, eq=False)
class Sample:
    """A row, already rounded to the model's type. `label` is None where the prediction stands in."""

    row: int
    x: Floats
    label: Label | None = None


def prepare_network(network: Network) -> None:
    """Lower the network and start its onnxruntime session."""
    origin = np.zeros(network.inputs)
    network.layered.forward(origin)
    run(network, origin)


def label_at(network: Network, x: Floats) -> Label | None:
    """The class that the model gives x. A regressor has none."""
    labels = heads.class_labels(network)
    return labels[heads.predicted_class(network, run(network, x))] if labels else None


def label_index(query: Query, sample: Sample) -> int | None:
    """The class that the sample should keep, or None if the goal does not speak of classes."""
    if not query.about_classes:
        return None
    if sample.label is None:
        return heads.predicted_class(query.network, run(query.network, sample.x))
    return heads.class_index(query.network, sample.label)


def answer(query: Query, sample: Sample, settings: Settings) -> Certificate | Attack:
    """Solve the query for one sample, in this process."""
    started = clock.now()
    names = _names(query, sample)
    if query.about_classes and names["label"] != names["predicted"]:
        return (Attack if query.cost else Certificate)(status="misclassified", **names)
    outcome = _search(query, sample, settings)
    result = _result(query, sample, names, outcome, clock.now() - started)
    if not query.maps_classes:
        return result
    from milpverify.search.deformed import class_intervals

    settings.progress(outcome)
    cost = query.cost if query.cost in DEFORMATION_COSTS else None
    classes = class_intervals(query.network, query.deformed(sample.x), cost, settings.deadline)
    return replace(result, classes=classes)


def _search(query: Query, sample: Sample, settings: Settings) -> Outcome:
    def search(network: Network, goal: Goal, settings: Settings) -> Outcome:
        if query.parametric:
            from milpverify.search.deformed import decide_deformed, minimize_deformed

            region = query.deformed(sample.x)
            if query.cost is None:
                return decide_deformed(network, region, goal, settings)
            return minimize_deformed(network, region, goal, query.cost, settings, query.weights)
        from milpverify.search.clearing import decide_clearly, minimize_clearly

        problem = make_problem(network, query.region(sample.x), goal)
        if query.cost is None:
            return decide_clearly(problem, settings)
        return minimize_clearly(problem, COSTS[query.cost], settings)

    goal, box_within = query.goal(label_index(query, sample)), partial(_box_within, query, sample.x)
    if query.network.rounding is None:
        return search(query.network, goal, settings)
    if query.cost is None:
        return decide_executed(search, query.network, goal, box_within(inf), settings)
    return minimize_executed(search, query.network, goal, box_within, settings)


def _box_within(query: Query, x: Floats, cost: float) -> tuple[Floats, Floats]:
    """A box round the inputs that are searched and that cost at most this much."""
    if query.parametric:
        return _deformed_box(query, x, cost)
    region, norm = query.region(x), query.cost and COSTS[query.cost].norm
    region = region.within(norm, cost) if norm else region
    return region.low, region.high


def _deformed_box(query: Query, x: Floats, cost: float) -> tuple[Floats, Floats]:
    region = replace(query.deformed(x), unlimited=DEFORMATION_COSTS.get(query.cost or "", ()))
    ranges: dict[str, Any] = {
        name: tuple(np.clip([identity(name) - cost, identity(name) + cost], *region.ranges[name]).tolist())
        for name in region.unlimited
    }
    if not np.isfinite(list(ranges.values())).all():
        return x - inf, x + inf
    low, high = enclosing_box(x, region.layout, replace(region.deformation, **ranges))
    return low - region.jitter, high + region.jitter


def _notes(query: Query, sample: Sample, witness: Floats, becomes: Label | None) -> str | None:
    """What a user must know about a witness before relying on it."""
    network, label = query.network, label_index(query, sample)
    goal = StackedGoal.of(heads.lower_goal(network, query.goal(label)), network.outputs)
    tied = is_tie(network.layered, goal, network.epsilon, witness)
    if label is not None:  # A head can round two different scores to the same output.
        winner = heads.class_index(network, becomes)
        tied |= winner == label if query.target is None else winner != query.target
    return "; ".join([TIE_NOTE] * tied + [BOX_NOTE] * query.box) or None


def to_result(query: Query, sample: Sample, outcome: Outcome, seconds: float) -> Certificate | Attack:
    """What an outcome says to the user. It may be the last progress of a search that was stopped."""
    return _result(query, sample, _names(query, sample), outcome, seconds)


def _result(
    query: Query, sample: Sample, names: dict[str, Any], outcome: Outcome, seconds: float
) -> Certificate | Attack:
    witness = outcome.witness
    fields: dict[str, Any] = names | vars(outcome.effort) | {"seconds": seconds}
    if witness is not None:
        becomes = label_at(query.network, witness)
        fields |= {
            "witness": witness,
            "witness_label": becomes,
            "parameters": outcome.parameters or None,
            "note": _notes(query, sample, witness, becomes),
        }
    if query.cost is None:
        if witness is not None:
            return Certificate(status="violated", **fields)
        if outcome.proved:
            return Certificate(status="holds", **fields)
        return Certificate(status="unknown", reason=outcome.message, **fields)

    if witness is not None:
        step = witness - sample.x
        changed = int(np.count_nonzero(step))
        tpc, ppi = changed + float(np.abs(step).sum()), 100 * changed / len(step)
        fields |= {"upper": float(outcome.upper), "changed": changed, "tpc": tpc, "ppi": ppi}
    if outcome.proved and witness is None:
        return Attack(status="none", lower=inf, **fields)
    if outcome.proved:
        return Attack(status="optimal", lower=float(outcome.lower), **fields)
    fields |= {"lower": float(outcome.lower), "reason": outcome.message}
    return Attack(status="unknown" if outcome.reason is Reason.WORKER_LOST else "bounded", **fields)


def _names(query: Query, sample: Sample) -> dict[str, Any]:
    predicted = label_at(query.network, sample.x)
    label = predicted if sample.label is None else sample.label
    return {"row": sample.row, "label": label, "predicted": predicted}
