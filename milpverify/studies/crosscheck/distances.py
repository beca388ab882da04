"""Judging certified radii and attack distances against the exact minimum."""

from dataclasses import dataclass, field, replace
from math import floor, inf
from typing import Any

import numpy as np

from milpverify.api.answer import Sample, answer, label_index, to_result
from milpverify.api.queries import Query
from milpverify.api.studies import SampleJob
from milpverify.arrays import Floats
from milpverify.problem import Outcome, Settings
from milpverify.regions import COSTS
from milpverify.results import Attack
from milpverify.studies.crosscheck import checks
from milpverify.studies.crosscheck.checks import TIGHT, Check, CheckJob, ClaimTask, DistanceCheck, Status
from milpverify.witness.replay import make_problem

TOLERANCE = 2e-4
"""A claim may be off by this share: it covers five printed digits, float32, and a solver's default gap."""

LAST_DIGIT = 1e-6
"""The error of an input that is printed with six decimals: absolute up to 1, and relative above that.

A smaller change in a claimed witness may be no change at all.
"""


@dataclass(frozen=True, eq=False)
class DistanceJob(CheckJob[Sample]):
    kind = DistanceCheck

    attack: SampleJob
    _last: dict[int, Any] = field(default_factory=dict)

    def prepare(self) -> None:
        self.attack.prepare()

    def timeout(self, task: ClaimTask[Sample]) -> float:
        return self.attack.seconds

    def solve(self, task: ClaimTask[Sample], settings: Settings) -> Check:
        sample = task.subject
        if sample.row not in self._last:
            self._last.clear()
            self._last[sample.row] = answer(self.attack.query, sample, settings)
        return self._judge(task, self._last[sample.row])

    def salvage(self, task: ClaimTask[Sample], outcome: Outcome, seconds: float) -> Check:
        return self._judge(task, to_result(self.attack.query, task.subject, outcome, seconds))

    def _judge(self, task: ClaimTask[Sample], ours: Any) -> Check:
        query, claim, sample = self.attack.query, task.claim, task.subject
        value = claim.value or 0.0
        if ours.status == "misclassified":
            ours = replace(ours, lower=0.0, upper=0.0, witness=sample.x)
        point, fault = checks.witness_of(claim, len(sample.x)), None
        if point is not None and query.cost in COSTS and not query.parametric:
            ours, fault = _replayed(query, sample, point, value, ours)
        reason: str | None
        if fault:
            status, left, reason = "spurious", None, fault
        elif claim.kind == "distance":
            status, left, reason = _judge_distance(value, ours)
        else:
            # An L0 radius of k rules out k changes too, so it claims that an attack needs k + 1.
            closed = query.cost == "l0" and claim.kind == "radius" and 0 < value < inf
            status, left, reason = _judge_radius(floor(value) + 1 if closed else value, ours)
        known = ours.status == "optimal" and 0 < ours.upper < inf
        fields: dict[str, Any] = {"status": status, "left": left, "reason": reason, "value": value}
        fields |= {"row": sample.row, "tool": claim.tool, "claim": claim.kind}
        return DistanceCheck(share=value / ours.upper if known else None, **fields, **checks.our_search(ours))


def _judge_radius(value: float, ours: Attack) -> tuple[Status, float | None, str | None]:
    """The claim is that no attack costs less than `value`."""
    if ours.upper < value * (1 - TOLERANCE):
        cause = "the sample itself is misclassified" if ours.status == "misclassified" else None
        return "unsound", None, cause or f"our witness costs only {ours.upper:.6g}"
    if ours.lower > value * (1 + TIGHT):
        return "incomplete", ours.lower - value, None
    if ours.lower >= value * (1 - TIGHT):
        return "confirmed", None, None
    return "undecided", None, ours.reason or "it lies within our gap"


def _judge_distance(value: float, ours: Attack) -> tuple[Status, float | None, str | None]:
    """The claim is that an attack costs `value`. Infinity says that none was found."""
    if ours.lower > value * (1 + TOLERANCE):
        return "spurious", None, f"we proved that no attack costs less than {ours.lower:.6g}"
    if ours.upper < value * (1 - TIGHT):
        return "incomplete", value - ours.upper, None
    if ours.upper <= value * (1 + TIGHT) and (value < inf or ours.status == "none"):
        return "confirmed", None, None
    return "undecided", None, ours.reason or "it lies within our gap"


def _replayed(
    query: Query, sample: Sample, point: Floats, value: float, ours: Attack
) -> tuple[Attack, str | None]:
    """Our answer, improved by their witness if it is cheaper, and what is wrong with that witness."""
    if fault := checks.flaw_of(point, len(sample.x)):
        return ours, fault
    region, network = query.region(sample.x), query.network
    problem = make_problem(network, region, query.goal(label_index(query, sample)))
    cost, rounding = COSTS[str(query.cost)], LAST_DIGIT * np.maximum(1, np.abs(point))
    if (np.abs(np.clip(point, region.low, region.high) - point) > rounding).any():
        return ours, "its witness lies outside the region"
    step = point - sample.x
    moved = np.where(np.abs(step) > rounding, step, 0.0)
    # A minimal attack sits on the boundary, where printing it can tip it back: follow it a little further.
    allowed = value * (1 + 3 * TIGHT) + float(replace(cost, count=False).of(region, sample.x + 2 * rounding))
    fault = "its witness is no attack in onnxruntime"
    for tried in (step, moved, *(moved * (1 + more) + np.sign(moved) * rounding for more in (0, TIGHT))):
        if (witness := problem.accept(sample.x + tried)) is not None:
            if (spent := float(cost.of(region, witness))) <= allowed:
                return replace(ours, upper=spent, witness=witness) if spent < ours.upper else ours, None
            fault = f"its witness costs {spent:.6g}"
    return ours, fault
