"""The range of each output over a property's input set, exactly and by each relaxation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Unpack

import numpy as np

from milpverify import clock
from milpverify.api.answer import prepare_network
from milpverify.api.jobs import SearchJob, make_settings, run_job
from milpverify.api.models import Model, load_for_property
from milpverify.api.options import FilePath, Options, SearchOptions, given, option
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.vnnlib import read_property
from milpverify.network.circuit import Layered
from milpverify.network.heads import output_ranges
from milpverify.network.model import Network
from milpverify.network.widening import executed_ranges
from milpverify.problem import Outcome, Settings
from milpverify.properties import Case
from milpverify.reasons import Reason
from milpverify.records import BOUND_METHODS, INCOMPLETE_METHODS
from milpverify.results import OutputBounds
from milpverify.wording import python_words

COUPLING_HEADS = ("softmax", "log_softmax", "sigmoid_shares")


@dataclass(frozen=True, eq=False)
class ScoreBounds:
    """Bounds on the scores by one method. `reasons` says of each why it is not exact, or is empty.

    A relaxation also gives `by_case`, its low and high with a row for each box of inputs.
    """

    low: Floats
    high: Floats
    reasons: list[str]
    seconds: float
    unstable: int = 0
    by_case: tuple[Floats, Floats] | None = None


@dataclass(frozen=True, eq=False)
class BoundsJob(SearchJob[str, ScoreBounds]):
    """The job of `bounds`, whose tasks are names of methods. The exact ones start from the `known` bounds."""

    network: Network
    path: Path
    seconds: float
    known: tuple[Floats, Floats] | None = None

    def prepare(self) -> None:
        super().prepare()
        prepare_network(self.network)

    def solve(self, task: str, settings: Settings) -> ScoreBounds:
        from milpverify.search.ranges import output_ranges as score_ranges
        from milpverify.search.ranges import relaxed_bounds

        circuit, cases = _scoring(self.network), read_property(self.path, self.network).input_cases()
        started = clock.now()
        if task not in INCOMPLETE_METHODS:
            ranges = score_ranges(circuit, list(cases), settings, self.known)
            low, high = np.array([(each.low, each.high) for each in ranges]).T
            reasons = [each.reason.message(each.detail) if each.reason else "" for each in ranges]
            return ScoreBounds(low, high, reasons, clock.now() - started)
        lows, highs, unstable = [], [], 0
        for case in cases:
            neurons = relaxed_bounds(circuit, case, task, settings.deadline)
            lows.append(neurons.low[-circuit.outputs :].copy())
            highs.append(neurons.high[-circuit.outputs :].copy())
            unstable = max(unstable, int(circuit.kinds.unstable(neurons.low, neurons.high).sum()))
        low, high = np.min(lows, axis=0), np.max(highs, axis=0)
        low, high = np.where(np.isnan(low), -inf, low), np.where(np.isnan(high), inf, high)
        reasons = [Reason.INCOMPLETE.message(task)] * circuit.outputs
        return ScoreBounds(
            low, high, reasons, clock.now() - started, unstable, (np.array(lows), np.array(highs))
        )

    def timeout(self, task: str) -> float:
        return self.seconds

    def salvage(self, task: str, outcome: Outcome, seconds: float) -> ScoreBounds:
        endless = np.full(self.network.outputs, inf)
        return ScoreBounds(-endless, endless, [outcome.message] * len(endless), seconds)


@python_words
def bounds(model: Model, vnnlib: FilePath, **options: Unpack[SearchOptions]) -> list[OutputBounds]:
    """The range of each output over the inputs that a VNN-LIB property allows."""
    network = load_for_property(model, options.get("output"))
    return output_bounds(network, vnnlib, given(options, SearchOptions))


def output_bounds(network: Network, vnnlib: FilePath, options: Options) -> list[OutputBounds]:
    """The relaxations go first, and an exact method has the time that they leave."""
    settings = make_settings("bounds", options)
    job, method = BoundsJob(network, Path(vnnlib), option(options, "timeout")), settings.method
    if not (cases := list(read_property(job.path, network).input_cases())):
        raise InputError(f"{vnnlib}: no input meets its conditions, so the outputs have no range")
    found: dict[str, ScoreBounds] = {}
    for name in dict.fromkeys((method,) if method in BOUND_METHODS else (*BOUND_METHODS, method)):
        left = replace(job, seconds=job.seconds - sum(scores.seconds for scores in found.values()))
        if left.seconds <= 0:
            found[name] = job.salvage(name, Outcome(reason=Reason.TIMED_OUT), 0.0)
        else:
            [found[name]] = run_job(left, [name], settings, options)
        if name == "crown":
            job = replace(job, known=found[name].by_case)

    ranges = {name: _as_executed(network, cases, scores) for name, scores in found.items()}
    low = np.max([low for low, _ in ranges.values()], axis=0)
    high = np.min([high for _, high in ranges.values()], axis=0)
    relaxed = {name: ends for name, ends in ranges.items() if name in INCOMPLETE_METHODS}
    reasons = list(found[method].reasons)
    if _is_pair(network):
        reasons = [reasons[0] or reasons[1]] * 2
    else:
        for tensor in network.tensors:
            if tensor.head in COUPLING_HEADS:
                reasons[tensor.span] = [reason or Reason.COUPLED.message() for reason in reasons[tensor.span]]
    if network.rounding is not None:
        reasons = [reason or Reason.FLOAT16_RANGE.message() for reason in reasons]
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


def _scoring(network: Network) -> Layered:
    """A softmax of two scores depends on their difference d alone, so bound the scores d/2 and -d/2."""
    if not _is_pair(network):
        return network.layered
    graph = network.graph.copy()
    graph.affine([graph.output], np.array([[0.5, -0.5], [-0.5, 0.5]]), np.zeros(2))
    return replace(network, graph=graph).layered


def _as_executed(network: Network, cases: Iterable[Case], scores: ScoreBounds) -> tuple[Floats, Floats]:
    """Bounds on the model's outputs from those on its real scores."""
    if network.rounding is None:
        return output_ranges(network, scores.low, scores.high)
    error = np.max([network.rounding.enclose(case.low, case.high).error for case in cases], axis=0)
    error = np.full(2, error.mean()) if _is_pair(network) else error
    return executed_ranges(network, scores.low - error, scores.high + error)
