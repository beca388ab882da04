"""HiGHS, which reports most trouble by a return value and raises nothing: so every one is checked."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from math import inf
from typing import Any

import highspy
import numpy as np
from highspy import HighsModelStatus, HighsStatus

from milpverify import clock, tuning
from milpverify.arrays import Floats
from milpverify.solvers.model import NOT_NUMERIC, Model, Solution, Status
from milpverify.solvers.scaling import Scaled, scaled

STATUSES: dict[Any, Status] = {
    HighsModelStatus.kOptimal: "optimal",
    HighsModelStatus.kInfeasible: "infeasible",
    HighsModelStatus.kUnbounded: "unbounded",
    HighsModelStatus.kObjectiveTarget: "stopped",
    HighsModelStatus.kInterrupt: "stopped",
    HighsModelStatus.kTimeLimit: "timeout",
}
"""Every other status is a failure, "unbounded or infeasible" included."""

# How far a binary may be from 0 or 1. It multiplies each big-M, so HiGHS's 1e-6 would hide small margins.
INTEGRALITY = 1e-7
# These heuristics solve MILPs of their own. On big-M models they took half of all the time.
_SUB_MIPS = ("mip_heuristic_run_rins", "mip_heuristic_run_rens", "mip_heuristic_run_root_reduced_cost")
_PRIMAL_SIMPLEX, _DUAL_SIMPLEX = 4, 1


class _Refused(Exception):
    """HiGHS did not accept a call."""


def _check(status: Any, what: str) -> None:
    if status == HighsStatus.kError:
        raise _Refused(f"HiGHS refused {what}")


class Solver:
    """Solves one model again and again, each time from the last basis.

    Between solves, change the model's bounds or costs in place, or add variables and rows to it.
    `options` are HiGHS's own. Its thread count is fixed by the first solve in each thread.
    """

    def __init__(self, model: Model, threads: int = 1, **options: float | str) -> None:
        self.model = model
        self._options = {"threads": threads, **options}
        self._highs: Any = None
        self._sent: list[Floats] = []

    def solve(
        self, deadline: float = inf, *, gap: float = 0.0, target: float = -inf, cutoff: float = inf
    ) -> Solution:
        """Solve until `deadline`, on the clock of `clock.now`.

        The rest is for a MILP. It is optimal within the relative `gap`, and stops once it has
        a point at or below `target` or a bound above `cutoff`.
        """
        if not self.model.is_numeric:
            return NOT_NUMERIC
        if clock.now() >= deadline:
            return Solution("timeout")
        form = scaled(self.model)
        try:
            self._send(form)
            self._run(form, deadline, gap, target, cutoff)
            return self._read(form)
        except _Refused as error:
            self._highs = None
            return Solution("failed", detail=str(error))

    def _set(self, **options: float | str) -> None:
        for name, value in options.items():
            _check(self._highs.setOptionValue(name, value), f"the option {name}={value}")

    def _send(self, form: Scaled) -> None:
        """Tell HiGHS what has changed since the last solve."""
        model = self.model
        if self._highs is None:
            self._highs, self._sent = highspy.Highs(), [np.empty(0)] * 5
            self._set(output_flag=False)
            presolve = model.integer.any() or len(form.entries.values) > tuning.SMALL_LP
            for heuristic in _SUB_MIPS:
                # Not checked: a release without this option is only slower.
                self._highs.setOptionValue(heuristic, False)
            self._set(**{"presolve": "choose" if presolve else "off", **self._options})
        highs = self._highs
        low, high, cost, row_low, row_high = self._sent
        costs = model.cost * form.cost_scale
        self._sent = [model.low.copy(), model.high.copy(), costs, form.row_low, form.row_high]
        width, height = len(low), len(row_low)
        if (new := len(model.low) - width) > 0:
            _check(highs.addVars(new, model.low[width:], model.high[width:]), "the variables")
        moved = np.flatnonzero((low != model.low[:width]) | (high != model.high[:width]))
        if moved.size:
            ends = model.low[moved], model.high[moved]
            _check(highs.changeColsBounds(moved.size, moved, *ends), "the bounds")
        every = np.arange(len(model.low))
        if not np.array_equal(cost, costs):
            _check(highs.changeColsCost(every.size, every, costs), "the costs")
        if model.integer.any() or width:
            integer = model.integer.astype(np.uint8)
            _check(highs.changeColsIntegrality(every.size, every, integer), "the integers")
        shifted = np.flatnonzero((row_low != form.row_low[:height]) | (row_high != form.row_high[:height]))
        for row in shifted.tolist():
            _check(highs.changeRowBounds(row, form.row_low[row], form.row_high[row]), "a row's bounds")
        added = len(form.row_low) - height
        if added:
            rows, columns, values = form.entries
            starts = rows.searchsorted(np.arange(height, height + added))
            first = starts[0]
            block = (len(values) - first, starts - first, columns[first:], values[first:])
            _check(highs.addRows(added, form.row_low[height:], form.row_high[height:], *block), "the rows")
        if "simplex_strategy" not in self._options:
            still_feasible = width and not (moved.size or shifted.size or added)
            self._set(simplex_strategy=_PRIMAL_SIMPLEX if still_feasible else _DUAL_SIMPLEX)

    def _run(self, form: Scaled, deadline: float, gap: float, target: float, cutoff: float) -> None:
        highs, remaining = self._highs, max(deadline - clock.now(), 0.0)
        if not self.model.integer.any():
            # An LP's limit counts the time of all earlier runs too.
            self._set(time_limit=highs.getRunTime() + remaining)
            self._start()
            return
        target, cutoff = ((value - self.model.offset) * form.cost_scale for value in (target, cutoff))
        self._set(time_limit=remaining, mip_rel_gap=gap, mip_abs_gap=0.0, objective_target=target)
        self._set(mip_feasibility_tolerance=self._options.get("mip_feasibility_tolerance", INTEGRALITY))
        self._branch(cutoff)

    def _branch(self, cutoff: float) -> None:
        """Run in a thread of its own, because a callback in the main thread would swallow Ctrl-C."""
        highs, abandoned = self._highs, threading.Event()

        def watch(event: Any) -> None:
            # Set either way, because the flag outlives the run.
            event.interrupt(abandoned.is_set() or event.data_out.mip_dual_bound > cutoff)

        highs.cbMipInterrupt.subscribe(watch)
        try:
            with ThreadPoolExecutor(1) as pool:
                try:
                    run = pool.submit(self._start)
                    # On Windows a wait without a limit does not hear Ctrl-C either.
                    while not wait([run], timeout=0.1).done:
                        continue
                    run.result()
                finally:
                    abandoned.set()
        finally:
            highs.cbMipInterrupt.unsubscribe(watch)

    def _start(self) -> None:
        status = self._highs.run()
        if status == HighsStatus.kError and self._highs.getModelStatus() == HighsModelStatus.kNotset:
            # An earlier solve fixed another thread count; 0 takes whatever that was.
            self._set(threads=0)
            status = self._highs.run()
        _check(status, "to solve the model")

    def _read(self, form: Scaled) -> Solution:
        highs, model = self._highs, self.model
        verdict = highs.getModelStatus()
        status, is_lp = STATUSES.get(verdict, "failed"), not model.integer.any()
        if status == "failed" or (status == "infeasible" and not form.relaxes):
            return Solution("failed", detail=f"HiGHS ended with: {highs.modelStatusToString(verdict)}")
        if status == "infeasible":
            _, found, ray = highs.getDualRay() if is_lp else (None, False, 0.0)
            return Solution(status, bound=inf, duals=ray * form.row_scale if found else None)
        if status == "unbounded":
            return Solution(status)
        info, found = highs.getInfo(), highs.getSolution()
        feasible = status == "optimal" or info.primal_solution_status == highspy.kSolutionStatusFeasible
        x = np.array(found.col_value) if feasible else None
        if x is not None and not (found.value_valid and np.isfinite(x).all()):
            return Solution("failed", detail="HiGHS returned no finite point")
        objective = inf if x is None else float(model.cost @ x) + model.offset
        duals = None
        if is_lp:
            bound = objective if status == "optimal" else -inf
            duals = np.array(found.row_dual) * form.row_scale / form.cost_scale if found.dual_valid else None
        else:
            bound = float(np.minimum(info.mip_dual_bound / form.cost_scale + model.offset, objective))
        return Solution(status, x, objective, bound if form.relaxes and bound < inf else -inf, duals)


def solve(
    model: Model,
    deadline: float = inf,
    *,
    gap: float = 0.0,
    target: float = -inf,
    cutoff: float = inf,
    threads: int = 1,
) -> Solution:
    """Solve a model once. See `Solver.solve`."""
    return Solver(model, threads).solve(deadline, gap=gap, target=target, cutoff=cutoff)
