"""The range of each output over a property's input set, exactly and by each relaxation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from milpverify import clock
from milpverify.api.answer import prepare_network, reason_of
from milpverify.api.choices import BOUND_METHODS
from milpverify.api.options import FilePath, make_settings, time_limit
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.vnnlib import read_property
from milpverify.network.circuit import Circuit
from milpverify.network.heads import output_ranges
from milpverify.network.model import Network
from milpverify.network.widening import executed_ranges
from milpverify.problem import TIMED_OUT, Outcome, Settings
from milpverify.properties import Case
from milpverify.regions import Region
from milpverify.results import OutputBounds, Record
from milpverify.workers.execute import execute

COUPLED = "the head ties the outputs together, so this range only encloses the exact one"
COUPLING_HEADS = ("softmax", "log_softmax", "sigmoid_shares")
ROUNDED = "the range is widened by the model's float16 rounding"


@dataclass(frozen=True, eq=False)
class Scores:
    """Bounds on the scores by one method. An empty reason means that the range is exact."""

    low: Floats
    high: Floats
    reasons: list[str]
    seconds: float
    unstable: int = 0


@dataclass(frozen=True, eq=False)
class BoundsJob:
    """The `workers.job.Job` of `bounds`. A task is a method's name. Nothing is stored."""

    network: Network
    path: Path
    seconds: float

    def prepare(self) -> None:
        from milpverify.search.solve import warm_up

        warm_up()
        prepare_network(self.network)

    def solve(self, task: str, settings: Settings) -> Scores:
        from milpverify.bounding.propagate import neuron_bounds
        from milpverify.search.ranges import output_ranges as score_ranges

        circuit, cases = _scoring(self.network), read_property(self.path, self.network).input_cases()
        started = clock.now()
        if task not in BOUND_METHODS:
            ranges = score_ranges(circuit, list(cases), settings)
            low, high = np.array([(each.low, each.high) for each in ranges]).T
            reasons = ["" if each.optimal else each.reason or TIMED_OUT for each in ranges]
            return Scores(low, high, reasons, clock.now() - started)
        low, high, unstable = np.full(circuit.outputs, inf), np.full(circuit.outputs, -inf), 0
        for case in cases:
            bounds = neuron_bounds(circuit, Region.box(case.low, case.high), task, settings.deadline)
            low = np.minimum(low, bounds.low[-circuit.outputs :])
            high = np.maximum(high, bounds.high[-circuit.outputs :])
            unstable = max(unstable, int(circuit.kinds.unstable(bounds.low, bounds.high).sum()))
        low, high = np.where(np.isnan(low), -inf, low), np.where(np.isnan(high), inf, high)
        reasons = [f"{task} is an incomplete method"] * circuit.outputs
        return Scores(low, high, reasons, clock.now() - started, unstable)

    def timeout(self, task: str) -> float:
        return self.seconds

    def salvage(self, task: str, outcome: Outcome, seconds: float) -> Scores:
        endless = np.full(self.network.outputs, inf)
        return Scores(-endless, endless, [reason_of(outcome)] * len(endless), seconds)

    def key(self, task: str) -> int:
        return 0

    def record(self, task: str, result: Scores) -> Record:
        return {}

    def restore(self, task: str, record: Record) -> Scores:
        return self.salvage(task, Outcome(), 0.0)


def output_bounds(network: Network, vnnlib: FilePath, options: Mapping[str, Any]) -> list[OutputBounds]:
    """The relaxations go first, and an exact method has the time that they leave."""
    settings = make_settings("bounds", options)
    job, method = BoundsJob(network, Path(vnnlib), time_limit(options)), settings.method
    if not (cases := list(read_property(job.path, network).input_cases())):
        raise InputError(f"{vnnlib}: no input meets its conditions, so the outputs have no range")
    found: dict[str, Scores] = {}
    for name in dict.fromkeys((method,) if method in BOUND_METHODS else (*BOUND_METHODS, method)):
        left = replace(job, seconds=job.seconds - sum(scores.seconds for scores in found.values()))
        if left.seconds <= 0:
            found[name] = job.salvage(name, Outcome(reason=TIMED_OUT), 0.0)
        else:
            [found[name]] = execute(
                left, [name], options.get("workers"), options.get("scheduler"), None, settings
            )

    ranges = {name: _as_executed(network, cases, scores) for name, scores in found.items()}
    low, high = (
        np.max([a for a, _ in ranges.values()], axis=0),
        np.min([b for _, b in ranges.values()], axis=0),
    )
    relaxed = {name: ends for name, ends in ranges.items() if name in BOUND_METHODS}
    reasons = list(found[method].reasons)
    if _is_pair(network):
        reasons = [reasons[0] or reasons[1]] * 2
    else:
        for tensor in network.tensors:
            if tensor.head in COUPLING_HEADS:
                reasons[tensor.span] = [reason or COUPLED for reason in reasons[tensor.span]]
    if network.rounding is not None:
        reasons = [reason or ROUNDED for reason in reasons]
    return [
        OutputBounds(
            status="bounded" if reason else "optimal",
            output=index,
            lower=float(low[index]),
            upper=float(high[index]),
            reason=reason or None,
            seconds=sum(scores.seconds for scores in found.values()),
            unstable=found[list(relaxed)[-1]].unstable,
            relaxations={name: (float(a[index]), float(b[index])) for name, (a, b) in relaxed.items()},
        )
        for index, reason in enumerate(reasons)
    ]


def _is_pair(network: Network) -> bool:
    return network.head in ("softmax", "log_softmax") and network.outputs == 2


def _scoring(network: Network) -> Circuit:
    """A softmax of two scores depends on their difference d alone, so bound the scores d/2 and -d/2."""
    if not _is_pair(network):
        return network.circuit
    return network.circuit.with_outputs(np.array([[0.5, -0.5], [-0.5, 0.5]]), np.zeros(2))


def _as_executed(network: Network, cases: Iterable[Case], scores: Scores) -> tuple[Floats, Floats]:
    """Bounds on the model's outputs from those on its real scores."""
    if network.rounding is None:
        return output_ranges(network, scores.low, scores.high)
    error = np.max([network.rounding.enclose(case.low, case.high).error for case in cases], axis=0)
    error = np.full(2, error.mean()) if _is_pair(network) else error
    return executed_ranges(network, scores.low - error, scores.high + error)
