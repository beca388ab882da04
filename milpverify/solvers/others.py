"""Every other solver, through PuLP 3.3 or 4."""

import inspect
import operator
import re
import warnings
from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pulp

from milpverify import clock
from milpverify.errors import InputError
from milpverify.solvers.files import Terms, constraints
from milpverify.solvers.model import NOT_NUMERIC, Model, Solution, Status, safe_bound
from milpverify.solvers.scaling import scaled

# CBC prunes within an absolute 1e-5 of its incumbent, and PuLP has no common way to change that.
COST_BOOST = 1024.0
# Further than this from a whole number, a binary was relaxed and not just rounded.
FRACTION = 1e-4
# A relative gap that is positive, and far below every tolerance of a solver.
NEARLY_NO_GAP = 1e-12

_STATUSES: dict[int, Status] = {1: "optimal", -1: "infeasible", -2: "unbounded", -4: "timeout"}
_PULP3_OPTIMAL, _PULP3_FEASIBLE = 1, 2
_SENSES = {"=": operator.eq, "<=": operator.le, ">=": operator.ge}
_ALIASES = {"cbc": "coin"}

# These classes let us close the gap, and tell a finished search from one that stopped with an incumbent.
_FAITHFUL = {
    "PULP_CBC_CMD",
    "COIN_CMD",
    "SCIP_PY",
    "HiGHS_CMD",
    "CPLEX_PY",
    "GUROBI",
    "COPT",
    "XPRESS",
    "XPRESS_PY",
}
# These call any incumbent optimal, so the solver's log must confirm it: for a MILP, and for an LP.
# The optimum of a class in neither list is used as a feasible point, and never as a bound.
_PROOF_IN_LOG = {
    "GLPK_CMD": ("INTEGER OPTIMAL SOLUTION FOUND", "OPTIMAL (LP )?SOLUTION FOUND"),
    "SCIP_CMD": ("optimal solution found", "optimal solution found"),
    "CPLEX_CMD": ("MIP - Integer optimal", " - Optimal:"),
    "GUROBI_CMD": ("Optimal solution found", "Optimal objective"),
}

# These take their time limit as an integer, and may stop a few milliseconds before it.
_WHOLE_SECONDS = {"GLPK_CMD", "XPRESS", "XPRESS_PY"}
_CLOCK_ERROR = 0.01


@dataclass(frozen=True)
class PulpSolver:
    """PuLP hands back no bound, and 3.3 cannot tell a gap from a time-out: so it solves to the end."""

    name: str

    def __call__(self, model: Model, deadline: float = inf, *, threads: int = 1, **_: float) -> Solution:
        if not model.is_numeric:
            return NOT_NUMERIC
        if clock.now() >= deadline:
            return Solution("timeout")
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._solve(model, deadline, threads)
        except Exception as error:  # Each solver's binding raises exceptions of its own.
            return Solution("failed", detail=f"{self.name}: {' '.join(str(error).split())}")

    def _solve(self, model: Model, deadline: float, threads: int) -> Solution:
        problem, variables, relaxes = _translate(model)
        seconds = max(deadline - clock.now(), 0.01)
        if self.name in _WHOLE_SECONDS and seconds < inf:
            seconds = max(int(seconds), 1)
            deadline = min(deadline, clock.now() + seconds - _CLOCK_ERROR)
        status, found = self._run(problem, seconds, threads, bool(model.integer.any()))
        if status != "optimal" and clock.now() >= deadline:
            status = "timeout"
        proves = relaxes and (self.name in _FAITHFUL or self.name in _PROOF_IN_LOG)
        # CBC also says infeasible of an unbounded model.
        if status == "infeasible" and proves and safe_bound(model, np.zeros(len(model.row_low))) > -inf:
            return Solution(status, bound=inf)
        if status == "unbounded" or (status == "timeout" and not found):
            return Solution(status)
        if found and status in ("optimal", "timeout"):
            # A variable that no row or cost mentions comes back without a value.
            x = np.clip([variable.value() or 0.0 for variable in variables], model.low, model.high)
            if np.isfinite(x).all() and (np.abs(x - x.round())[model.integer] <= FRACTION).all():
                objective = float(model.cost @ x) + model.offset
                return Solution(status, x, objective, objective if status == "optimal" and proves else -inf)
        return Solution("failed", detail=f"{self.name} stopped without an answer")

    def _run(self, problem: Any, seconds: float, threads: int, has_integers: bool) -> tuple[Status, bool]:
        """Solve, and return the status and whether the variables hold a feasible point."""
        if not self.name.endswith("_CMD"):
            return _status(problem, problem.solve(self._configured(seconds, threads)))
        # A folder of our own holds the log, and the files that PuLP forgets to delete.
        with TemporaryDirectory() as folder:
            log = Path(folder, "solver.log")
            log.touch()
            solver = self._configured(seconds, threads, str(log) if self.name in _PROOF_IN_LOG else None)
            solver.tmpDir = folder
            status, found = _status(problem, problem.solve(solver))
            if status == "optimal" and self.name in _PROOF_IN_LOG:
                of_milp, of_lp = _PROOF_IN_LOG[self.name]
                if not re.search(of_milp if has_integers else of_lp, log.read_text(errors="replace")):
                    status = "failed"
        return status, found

    def _configured(self, seconds: float, threads: int, log: str | None = None) -> Any:
        """PuLP's solver, with those of our options that its class names. Others may be errors to it."""
        wanted: dict[str, Any] = {"gapRel": 0, "gapAbs": 0, "logPath": log}
        if threads > 1 or not self.name.endswith("CBC_CMD"):
            wanted["threads"] = threads
        named = inspect.signature(type(pulp.getSolver(self.name, msg=False))).parameters
        options = {name: value for name, value in wanted.items() if name in named}
        if seconds < inf:
            options["timeLimit"] = seconds
        if self.name in ("GUROBI", "COPT"):
            # These classes take a gap of 0 for no setting, which leaves the solver's own 1e-4.
            options |= {"gapRel": NEARLY_NO_GAP, "Threads": threads}
        if self.name == "GUROBI":  # or it prints its licence and settings among the results
            options |= {"manageEnv": True, "envOptions": {"OutputFlag": 0}}
        if self.name == "GLPK_CMD":
            options["options"] = ["--log", log]
        return pulp.getSolver(self.name, msg=False, **options)


def _status(problem: Any, result: Any) -> tuple[Status, bool]:
    if hasattr(result, "has_solution"):
        return _STATUSES.get(result.status, "failed"), result.has_solution
    # PuLP 3.3 says Optimal after a time-out with an incumbent; only sol_status differs.
    status = _STATUSES.get(result, "failed")
    if status == "optimal" and problem.sol_status != _PULP3_OPTIMAL:
        status = "failed"
    return status, problem.sol_status in (_PULP3_OPTIMAL, _PULP3_FEASIBLE)


def _translate(model: Model) -> tuple[Any, list[Any], bool]:
    form, problem = scaled(model), pulp.LpProblem("milpverify")
    lows, highs = (
        np.where(np.isinf(ends), np.array(None), ends).tolist() for ends in (model.low, model.high)
    )
    kinds = np.where(model.integer, "Integer", "Continuous").tolist()
    variables = [problem.add_variable(f"v{k}", lows[k], highs[k], kind) for k, kind in enumerate(kinds)]

    def total(terms: Terms) -> Any:
        return pulp.lpSum(value * variables[column] for column, value in terms if value)

    problem += total(list(enumerate((model.cost * form.cost_scale * COST_BOOST).tolist())))
    for row in constraints(model, form):
        problem += _SENSES[row.sense](total(row.linear), row.end)
    if not problem.numConstraints():  # GLPK refuses a model without rows
        problem += problem.add_variable("spare", 0.0, 1.0) <= 1
    return problem, variables, form.relaxes


@cache
def find_other(name: str) -> PulpSolver:
    """The solver that PuLP calls `name`, in any letter case, or one of that family: scip, cbc, gurobi."""
    with warnings.catch_warnings(action="ignore"):
        known, wanted = pulp.listSolvers(), {name.lower(), _ALIASES.get(name.lower())}
        named = [each for each in known if each.lower() == name.lower()]
        family_names = wanted - {"cmd", "py", "dll", "pulp"}
        family = [each for each in known if family_names & set(each.lower().split("_"))]
        found = next((each for each in named + family if pulp.getSolver(each, msg=False).available()), None)
        if found is None:
            others = [each for each in pulp.listSolvers(onlyAvailable=True) if each.lower() != "highs"]
            installed = ", ".join(["highs", *others])
            raise InputError(f"--solver: {name!r} is not installed; installed are {installed}")
    solver = PulpSolver(found)
    _try_out(solver)
    return solver


def _try_out(solver: PulpSolver) -> None:
    """PuLP also lists solvers that lack a licence, relax integers, or round continuous variables."""
    model = Model()
    x, on = model.add_variables(1, 0.0, 1.0, cost=-1.0), model.add_binaries(1)
    model.cost[on] = 0.25
    model.add_rows([(x, 1.0), (on, -2.0)], high=0.0)
    model.add_rows([(x, 4.0)], high=3.0)
    solution = solver(model)
    if solution.status != "optimal" or abs(solution.objective + 0.5) > FRACTION:
        cause = solution.detail or "its answer is wrong"
        raise InputError(f"--solver: {solver.name} cannot solve a small mixed-integer model: {cause}")
