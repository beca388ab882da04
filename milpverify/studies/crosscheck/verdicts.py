"""Judging sat and unsat, as a table claims them or as a tool answers when it is run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milpverify import clock
from milpverify.api.verification import PropertyQuery, VerifyJob, decide_cases
from milpverify.arrays import Floats
from milpverify.formats.competition import find_witness
from milpverify.formats.vnnlib import read_property
from milpverify.problem import Outcome, Settings
from milpverify.properties import Case
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.results import Verdict
from milpverify.studies.crosscheck import checks
from milpverify.studies.crosscheck.checks import Check, CheckJob, ClaimTask, Status, VerdictCheck
from milpverify.studies.crosscheck.tools import Tool
from milpverify.witness.replay import make_problem, violates

PRINT_ROUNDING = 1e-5
"""A witness counts if a violation lies this close in each input: absolutely up to 1, and relatively above.

Tools print about six digits of a point that is on the very boundary of the violation.
"""

COMPETITION_TOLERANCE = 1e-4
"""VNN-COMP accepts a witness that lies this far outside the box, in each input."""

NOT_RUN = "not run"


class Subject(NamedTuple):
    """`onnx` is the file to hand to a tool."""

    query: PropertyQuery
    onnx: Path | None = None


@dataclass(frozen=True, eq=False)
class VerdictJob(CheckJob[Subject]):
    """A claim whose tool is among `tools` is still to be made, by running that tool."""

    kind = VerdictCheck

    tools: Mapping[str, Tool]
    _last: dict[int, Verdict] = field(default_factory=dict)

    def timeout(self, task: ClaimTask[Subject]) -> float:
        return task.subject.query.timeout * (2 if self.tools else 1)

    def solve(self, task: ClaimTask[Subject], settings: Settings) -> Check:
        query, claim, size = task.subject.query, task.claim.kind, task.subject.query.network.inputs
        seconds, note = None, ""
        if self.tools and task.subject.onnx:
            tool = self.tools[task.claim.tool]
            claim, seconds, text, note = tool.run(task.subject.onnx, query.path, query.timeout)
            settings = _after_tool(settings, claim, seconds, query.timeout)
            point = find_witness(text, size) if claim == "sat" else None
            if point is not None and checks.flaw_of(point, size):
                point = None  # a log may mention some inputs without offering them as a witness
        else:
            point = checks.witness_of(task.claim, size) if claim == "sat" else None
        if point is not None:
            started = clock.now()
            status, witness, reason = _replayed(query, point, settings)
            fields: dict[str, Any] = _names(task, "sat", seconds) | {"seconds": clock.now() - started}
            return VerdictCheck(status=status, witness=witness, reason=reason, **fields)
        if query.key not in self._last:
            self._last.clear()
            self._last[query.key] = VerifyJob().solve(query, settings)
        return _compare(task, claim, self._last[query.key], seconds, note)

    def salvage(self, task: ClaimTask[Subject], outcome: Outcome, seconds: float) -> Check:
        claim, tool_seconds = next(iter(outcome.parameters.items()), (task.claim.kind, None))
        ours = VerifyJob().salvage(task.subject.query, outcome, seconds - (tool_seconds or 0))
        check = _compare(task, claim, ours, tool_seconds)
        if claim in (NOT_RUN, "sat"):
            return replace(check, status="undecided", reason=outcome.message)
        return check


def _after_tool(settings: Settings, claim: str, seconds: float, limit: float) -> Settings:
    """Give our search the same time as the tool had.

    Each report of progress carries the tool's answer in `parameters`, so that `salvage` still has it if the
    worker is stopped.
    """

    def progress(outcome: Outcome) -> None:
        settings.progress(replace(outcome, parameters={claim: seconds}))

    progress(Outcome())
    return replace(settings, progress=progress, deadline=min(settings.deadline, clock.now() + limit))


def _replayed(query: PropertyQuery, point: Floats, settings: Settings) -> tuple[Status, Floats | None, str]:
    """The status of a claimed witness, that witness or a violation within its rounding, and the explanation.

    A witness within the competition's tolerance of a box is first moved into that box.
    """
    if fault := checks.flaw_of(point, query.network.inputs):
        return "spurious", None, fault
    network, reach = query.network, PRINT_ROUNDING * np.maximum(1, np.abs(point))
    near, outside, moved, only_outside = [], np.inf, "", ""
    for case in read_property(query.path, network).cases():
        inside = np.clip(point, case.low, case.high)
        step = np.abs(inside - point)
        outside = min(outside, step.max())
        if (step > np.maximum(reach, COMPETITION_TOLERANCE)).any():
            continue
        tolerated = f"{step.max():.3g} outside the input set, which VNN-COMP's tolerance of 1e-4 accepts"
        moved = f" once it is moved in from {tolerated}" if (step > reach).any() else ""
        problem = make_problem(network, Region.box(case.low, case.high), case.goal)
        if (witness := problem.accept(inside)) is not None:
            return "confirmed", witness, f"its witness replays{moved}"
        if 0 < step.max() <= COMPETITION_TOLERANCE and violates(network, case.goal, point) is not None:
            only_outside = f"its witness is a violation only {tolerated}"
        near.append(
            Case(np.maximum(case.low, inside - reach), np.minimum(case.high, inside + reach), case.goal)
        )
    if not near:
        return "spurious", None, f"its witness lies {outside:.3g} outside the input set"
    outcome = decide_cases(network, near, settings)
    if outcome.witness is not None:
        nearby = f"its witness misses, but one within {PRINT_ROUNDING:g} of it replays{moved}"
        return "confirmed", outcome.witness, nearby
    if outcome.reason is Reason.TIMED_OUT:
        return "undecided", None, outcome.message
    return "spurious", None, only_outside or "its witness is no violation in onnxruntime"


def _compare(
    task: ClaimTask[Subject], claim: str, ours: Verdict, seconds: float | None, note: str = ""
) -> Check:
    status: Status
    if ours.status not in ("sat", "unsat"):
        status, reason = "undecided", ours.reason
    elif claim == ours.status:
        status = "confirmed"
        reason = "it gives no witness that can be read; ours replays" if claim == "sat" else None
    elif claim == "unsat":
        status, reason = "unsound", "our witness violates the property in onnxruntime"
    elif claim == "sat":
        status, reason = "spurious", "we proved that no violation exists"
    else:
        status, reason = "incomplete", note or None
    return VerdictCheck(
        status=status, reason=reason, **_names(task, claim, seconds), **checks.our_search(ours)
    )


def _names(task: ClaimTask[Subject], claim: str, seconds: float | None) -> dict[str, Any]:
    files = {"onnx": task.subject.query.onnx, "vnnlib": task.subject.query.vnnlib}
    return files | {"tool": task.claim.tool, "claim": claim, "tool_seconds": seconds}
