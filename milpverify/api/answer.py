"""From a query and one sample to a search, and from its outcome to a result."""

import time
from dataclasses import asdict, dataclass, replace
from math import inf
from typing import Any

import numpy as np

from milpverify.api.queries import Query
from milpverify.arrays import Floats
from milpverify.contours.deformations import DEFORMATION_COSTS
from milpverify.network import heads
from milpverify.network.model import Label, Network
from milpverify.problem import Outcome, Problem, Settings
from milpverify.regions import COSTS
from milpverify.results import Attack, Certificate
from milpverify.runs.job import LOST
from milpverify.witness.replay import make_problem, run

BOX_NOTE = "a witness in the enclosing box may be no real deformation; without --box it is one"
# How much further a tied witness may go, as shares of the gap: little enough to leave it optimal.
TIE_STEPS = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 4])


@dataclass(frozen=True, eq=False)
class Sample:
    """A row, already rounded to the model's type. `label` is None where the prediction stands in."""

    row: int
    x: Floats
    label: Label | None = None


def prepare(query: Query, settings: Settings) -> None:
    """Do once what would otherwise count against the first sample's time."""
    if query.parametric:
        from milpverify.search import deformed

        deformed.prepare(query.network, query.deformed(np.zeros(query.network.inputs)), query.cost)
    if not query.parametric or settings.method != "exact":
        from milpverify.search.solve import warm_up

        warm_up()
    prepare_network(query.network)


def prepare_network(network: Network) -> None:
    """Lower the network and start its onnxruntime session."""
    origin = np.zeros(network.inputs)
    network.circuit.forward(origin)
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
    started = time.monotonic()
    names = _names(query, sample)
    if query.about_classes and names["label"] != names["predicted"]:
        return (Attack if query.cost else Certificate)(status="misclassified", **names)
    outcome = _search(query, sample, settings)
    result = to_result(query, sample, outcome, time.monotonic() - started)
    if not query.maps_classes:
        return result
    from milpverify.search.deformed import class_intervals

    settings.progress(outcome)
    cost = query.cost if query.cost in DEFORMATION_COSTS else None
    classes = class_intervals(query.network, query.deformed(sample.x), cost, settings.deadline)
    return replace(result, classes=classes)


def _search(query: Query, sample: Sample, settings: Settings) -> Outcome:
    network, label = query.network, label_index(query, sample)
    goal = query.goal(label)
    if query.parametric:
        from milpverify.search.deformed import decide_deformed, minimize_deformed

        region = query.deformed(sample.x)
        if query.cost is None:
            return decide_deformed(network, region, goal, settings)
        return minimize_deformed(network, region, goal, query.cost, settings, query.weights)
    from milpverify.search.solve import decide, minimize

    problem = make_problem(network, query.region(sample.x), goal)
    if label is not None:
        problem = _breaking_ties(query, label, problem, settings.gap)
    return decide(problem, settings) if query.cost is None else minimize(problem, COSTS[query.cost], settings)


def _breaking_ties(query: Query, label: int, problem: Problem, gap: float) -> Problem:
    """A tie is a violation, but users expect the prediction to change: prefer a witness just past it."""
    network, centre = query.network, problem.region.centre

    def decisive(x: Floats) -> bool:
        winner = heads.predicted_class(network, run(network, x))
        return winner != label if query.target is None else winner == query.target

    def accept(candidate: Floats) -> Floats | None:
        witness = problem.accept(candidate)
        if witness is None or decisive(witness):
            return witness
        further = (problem.accept(witness + share * (witness - centre)) for share in gap * TIE_STEPS)
        return next((x for x in further if x is not None and decisive(x)), witness)

    return replace(problem, accept=accept)


def to_result(query: Query, sample: Sample, outcome: Outcome, seconds: float) -> Certificate | Attack:
    """What an outcome says to the user. It may be the last progress of a search that was stopped."""
    witness = outcome.witness
    fields: dict[str, Any] = _names(query, sample) | asdict(outcome.effort) | {"seconds": seconds}
    if witness is not None:
        fields |= {
            "witness": witness,
            "witness_label": label_at(query.network, witness),
            "parameters": outcome.parameters or None,
            "note": BOX_NOTE if query.box else None,
        }
    if query.cost is None:
        if witness is not None:
            return Certificate(status="violated", **fields)
        if outcome.proved:
            return Certificate(status="holds", **fields)
        return Certificate(status="unknown", reason=reason_of(outcome), **fields)

    if witness is not None:
        step = witness - sample.x
        changed = int(np.count_nonzero(step))
        tpc, ppi = changed + float(np.abs(step).sum()), 100 * changed / len(step)
        fields |= {"upper": float(outcome.upper), "changed": changed, "tpc": tpc, "ppi": ppi}
    if outcome.proved and witness is None:
        return Attack(status="none", lower=inf, **fields)
    if outcome.proved:
        return Attack(status="optimal", lower=float(outcome.lower), **fields)
    fields |= {"lower": float(outcome.lower), "reason": reason_of(outcome)}
    return Attack(status="unknown" if outcome.reason.startswith(LOST) else "bounded", **fields)


def reason_of(outcome: Outcome) -> str:
    return outcome.reason or "the search ended without a proof"


def _names(query: Query, sample: Sample) -> dict[str, Any]:
    predicted = label_at(query.network, sample.x)
    label = predicted if sample.label is None else sample.label
    return {"row": sample.row, "label": label, "predicted": predicted}
