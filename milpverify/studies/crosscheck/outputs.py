"""Judging bounds on the outputs over a property's input set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from milpverify import clock
from milpverify.api.queries import both
from milpverify.api.verification import PropertyQuery, decide_cases
from milpverify.errors import InputError
from milpverify.formats.vnnlib import read_property
from milpverify.problem import Outcome, Settings
from milpverify.properties import Case, Conjunction
from milpverify.reasons import Reason
from milpverify.results import OutputBounds
from milpverify.studies.crosscheck.checks import TIGHT, BoundCheck, Check, CheckJob, ClaimTask, our_search
from milpverify.witness.replay import run

OUTPUT_ROUNDING = 1e-5
"""A bound may be off by this share of the output's size: six printed digits, or a long float32 sum."""


@dataclass(frozen=True, eq=False)
class BoundJob(CheckJob[OutputBounds]):
    """Each task comes with our range of its output. A claim that cuts into that range is searched."""

    kind = BoundCheck

    query: PropertyQuery

    def timeout(self, task: ClaimTask[OutputBounds]) -> float:
        return self.query.timeout

    def solve(self, task: ClaimTask[OutputBounds], settings: Settings) -> Check:
        ours, started = task.subject, clock.now()
        sign, value = 1 if task.claim.kind == "upper" else -1, task.claim.value or 0.0
        left = sign * value - (ours.upper if sign > 0 else -ours.lower)
        finite = ours.upper - ours.lower < inf
        sizes = (abs(ours.lower), abs(ours.upper)) if finite and ours.status == "optimal" else (abs(value),)
        allowance = min(OUTPUT_ROUNDING * max(sizes), np.finfo(float).max)
        if left >= -allowance:
            loose = left > allowance + (TIGHT * (ours.upper - ours.lower) if finite else 0)
            return _check(task, "incomplete", left=left) if loose else _check(task, "confirmed")
        limit = max(sign * value + allowance, -np.finfo(float).max)
        try:
            outcome = decide_cases(self.query.network, self._beyond(ours.output, sign, limit), settings)
        except InputError as error:  # the head makes this threshold non-linear
            outcome = Outcome(reason=Reason.NOT_LINEAR, detail=str(error))
        return self.salvage(task, outcome, clock.now() - started)

    def salvage(self, task: ClaimTask[OutputBounds], outcome: Outcome, seconds: float) -> Check:
        if outcome.witness is not None:
            reached = run(self.query.network, outcome.witness)[task.subject.output]
            reason = f"our witness reaches {reached:.6g}"
            return _check(task, "unsound", reason=reason, witness=outcome.witness, seconds=seconds)
        if outcome.proved:
            return _check(task, "confirmed", seconds=seconds)
        return _check(task, "undecided", reason=outcome.message, seconds=seconds)

    def _beyond(self, output: int, sign: int, limit: float) -> Iterator[Case]:
        """The input set, with the goal sign * y >= limit."""
        network = self.query.network
        row = -sign * (np.arange(network.outputs) == output)[None].astype(float)
        beyond = Conjunction(row, np.array([limit]), np.array([False]))
        for case in read_property(self.query.path, network).input_cases():
            yield replace(case, goal=tuple(both(conditions, beyond) for conditions in case.goal))


def _check(task: ClaimTask[OutputBounds], status: str, **found: Any) -> Check:
    claim, ours = task.claim, task.subject
    fields: dict[str, Any] = our_search(ours) | {"status": status, "seconds": 0.0} | found
    return BoundCheck(output=ours.output, tool=claim.tool, claim=claim.kind, value=claim.value, **fields)
