"""One conformance suite for every way to a solver, then each pitfall that the code works round."""

import _thread
import tempfile
import threading
import time
import warnings
from functools import cache
from math import inf, nan

import highspy
import numpy as np
import pulp
import pytest
from scipy import sparse

from milpverify.errors import InputError
from milpverify.solvers import highs, others
from milpverify.solvers.choice import find_solver
from milpverify.solvers.model import Model, proves_infeasible, safe_bound


def installed(name):
    if name != "highs" and name not in installed_solvers():
        pytest.skip(f"{name} is not installed")
    return find_solver(name)


@cache
def installed_solvers():
    with warnings.catch_warnings(action="ignore"):
        return pulp.listSolvers(onlyAvailable=True)


OTHERS = ["SCIP_PY", "SCIP_CMD", "PULP_CBC_CMD", "GLPK_CMD", "CPLEX_PY", "GUROBI"]


@pytest.fixture(params=["highs", *OTHERS])
def solve(request):
    return installed(request.param)


def knapsack(row_scale=1.0, cost_scale=1.0):
    """Items 1 and 2 and half of the divisible one, for -23."""
    model = Model()
    items, rest = model.add_binaries(3), model.add_variables(1, 0.0, 1.0)
    model.cost[:] = np.array([-12.0, -10.0, -12.0, -2.0]) * cost_scale
    sizes = np.array([[7.0, 4.0, 5.0]]) * row_scale
    model.add_rows([(items, sizes), (rest, 2 * row_scale)], high=10 * row_scale)
    return model


def market_split():
    """Easy to find a point of, and far too hard to finish."""
    sizes = np.random.default_rng(0).integers(0, 100, (6, 50)).astype(float)
    model, half = Model(), sizes.sum(axis=1) // 2
    items, over, under = model.add_binaries(50), *(model.add_variables(6, 0.0, 1e4, 1.0) for _ in range(2))
    model.add_rows([(items, sizes), (over, 1.0), (under, -1.0)], half, half)
    return model


def random_lp(seed):
    rng, model = np.random.default_rng(seed), Model()
    x = model.add_variables(12, -1.0, 1.0, rng.normal(size=12) * 1e-6)
    scale = 10.0 ** rng.integers(-8, 9, 8)
    model.add_rows([(x, rng.normal(size=(8, 12)) * scale[:, None])], -0.2 * scale, 0.1 * scale)
    return model


@pytest.mark.parametrize("row_scale", [1e-12, 1.0, 1e16])
@pytest.mark.parametrize("cost_scale", [1e-12, 1.0, 1e12])
def test_optimum_at_any_scale(solve, row_scale, cost_scale):
    solution = solve(knapsack(row_scale, cost_scale))
    assert solution.status == "optimal"
    assert solution.x == pytest.approx([0, 1, 1, 0.5])
    assert solution.objective / cost_scale == pytest.approx(-23)
    assert solution.bound / cost_scale == pytest.approx(-23)


def test_an_lp_bound_is_its_optimum_and_not_zero(solve):
    model = Model()
    x = model.add_variables(3, [-inf, 0, 2], [inf, inf, 5], [1, 2, 0])
    model.offset = 10.0
    model.add_rows([(x[:2], np.array([[1.0, 1.0], [1.0, -1.0]]))], [-3, -5], [-3, 7])
    solution = solve(model)
    assert (solution.objective, solution.bound) == pytest.approx((7, 7))
    assert 2 <= solution.x[2] <= 5


def test_infeasible(solve):
    model = knapsack()
    model.add_rows([(np.arange(3), np.ones((1, 3)))], low=2.5)
    solution = solve(model)
    assert (solution.status, solution.x) == ("infeasible", None)


def test_unbounded_has_no_bound(solve):
    model = knapsack()
    model.add_variables(1, cost=1.0)
    solution = solve(model)
    assert solution.status in ("unbounded", "failed")
    assert solution.bound == -inf


def test_a_variable_given_twice_is_summed(solve):
    model = Model()
    x = model.add_variables(1, 0.0, 9.0, -1.0)
    model.add_rows([(x, 1.0), (x, sparse.csr_array([[3.0]]))], high=8.0)
    assert solve(model).objective == pytest.approx(-2)


@pytest.mark.parametrize("where", ["cost", "low", "row_high", "entry"])
def test_nan_is_refused(solve, where):
    model = knapsack()
    if where == "entry":
        model.add_rows([(np.arange(1), nan)], high=1.0)
    else:
        getattr(model, where)[0] = nan
    solution = solve(model)
    assert (solution.status, solution.bound) == ("failed", -inf)


@pytest.mark.parametrize(("reach", "bound"), [(1e12, -1.0), (inf, -inf)])
def test_a_tiny_entry_still_counts(solve, reach, bound):
    model = Model()
    x = model.add_variables(2, 0.0, [5.0, reach], [-1.0, 0.0])
    model.add_rows([(x, np.array([[1.0, -1e-12]]))], high=0.0)
    assert solve(model).bound == pytest.approx(bound)


def test_a_time_out_with_an_incumbent_is_not_optimal(solve):
    solution = solve(market_split(), time.monotonic() + 0.3)
    assert solution.status == "timeout"
    assert solution.bound <= 1e-6 < solution.objective
    assert solve(knapsack(), time.monotonic()).status == "timeout"


def test_a_model_without_rows(solve):
    model = Model()
    model.add_variables(2, -1.0, 3.0, [1.0, -1.0])
    assert solve(model).bound == pytest.approx(-4)


@pytest.mark.parametrize(
    ("name", "found"), [("glpk", "GLPK_CMD"), ("cplex", "CPLEX_PY"), ("gurobi", "GUROBI")]
)
def test_a_solver_is_found_by_its_family_and_leaves_no_trace(name, found, tmp_path, monkeypatch, capfd):
    installed(found)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert others.find_other.__wrapped__(name)(knapsack(), threads=2).bound == pytest.approx(-23)
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")


def test_every_solver_class_takes_the_options_that_it_is_given():
    with warnings.catch_warnings(action="ignore"):
        names = [name for name in pulp.listSolvers() if name.endswith("_CMD") or name in installed_solvers()]
        solvers = {name: others.PulpSolver(name)._configured(7, 2, "solver.log") for name in names}
    assert solvers["GLPK_CMD"].timeLimit == solvers["CPLEX_CMD"].timeLimit == 7
    assert {"gapRel": 0, "gapAbs": 0, "threads": 2}.items() <= solvers["CPLEX_CMD"].optionsDict.items()


def test_gurobi_is_not_left_with_its_default_gap():
    problem, _, _ = others._translate(knapsack())
    solver = installed("GUROBI")._configured(inf, 1)
    solver.buildSolverModel(problem)
    assert problem.solverModel.Params.MIPGap == others.NEARLY_NO_GAP


def test_glpk_stopping_early_is_no_proof_though_pulp_calls_it_optimal(monkeypatch):
    solve, configured = installed("GLPK_CMD"), others.PulpSolver._configured

    def content_with_any_incumbent(*details):
        solver = configured(*details)
        solver.options += ["--mipgap", "10"]
        return solver

    monkeypatch.setattr(others.PulpSolver, "_configured", content_with_any_incumbent)
    solution = solve(market_split(), time.monotonic() + 60)
    assert (solution.status, solution.bound) == ("failed", -inf)


def test_the_optimum_of_a_class_that_is_not_known_to_be_faithful_is_no_bound(monkeypatch):
    monkeypatch.setattr(others, "_FAITHFUL", set())
    solution = find_solver("scip_py")(knapsack())
    assert (solution.objective, solution.bound) == (pytest.approx(-23), -inf)


def test_a_missing_solver_names_the_installed_ones():
    with pytest.raises(
        InputError, match=r"^--solver: 'abacus' is not installed; installed are highs, .*SCIP_PY"
    ):
        find_solver("abacus")
    assert find_solver("Scip_Py").name == "SCIP_PY"


def test_a_solver_that_relaxes_integers_is_refused(monkeypatch):
    add = pulp.LpProblem.add_variable
    monkeypatch.setattr(pulp.LpProblem, "add_variable", lambda self, *given: add(self, *given[:3]))
    with pytest.raises(InputError, match="SCIP_PY cannot solve"):
        others.find_other.__wrapped__("scip_py")


def test_infeasible_is_not_believed_of_a_model_that_may_be_unbounded(monkeypatch):
    solve, model = find_solver("scip_py"), knapsack()
    model.add_variables(1, cost=1.0)
    monkeypatch.setattr(pulp.LpProblem, "solve", lambda problem, _: setattr(problem, "sol_status", -1) or -1)
    assert solve(knapsack()).status == "infeasible"
    assert solve(model).status == "failed"


def test_an_exception_in_pulp_is_a_failure(monkeypatch):
    solve = find_solver("scip_py")
    monkeypatch.setattr(pulp.LpProblem, "solve", lambda *_: 1 / 0)
    assert solve(knapsack()).detail == "SCIP_PY: division by zero"


@pytest.mark.parametrize("seed", range(5))
def test_safe_bound_is_tight_at_the_duals_and_valid_anywhere(seed):
    model = random_lp(seed)
    solution, optimum = highs.solve(model), find_solver("scip_py")(model).objective
    assert safe_bound(model, solution.duals) == pytest.approx(optimum, rel=1e-7, abs=0)
    for noise in np.random.default_rng(seed).normal(size=(20, 8)):
        assert safe_bound(model, solution.duals * (1 + noise)) <= optimum
    assert safe_bound(model, solution.duals * nan) == -inf


def test_safe_bound_allows_for_rounding_but_keeps_an_exact_zero():
    model = Model()
    x = model.add_variables(3, [1e16, -1, -1e16], [1e16, 0, -1e16], 1.0)
    model.add_rows([(x, np.ones((1, 3)))])
    assert safe_bound(model, np.zeros(1)) <= -1
    model.low[:] = 0
    model.high[:] = inf
    assert safe_bound(model, np.ones(1)) == 0


def test_a_ray_proves_infeasibility_and_nothing_else_does():
    model = random_lp(0)
    row = model.add_rows([(np.arange(12), np.full((1, 12), 1e-7))], low=11.9e-7)
    solution = highs.solve(model)
    assert solution.status == "infeasible"
    assert proves_infeasible(model, solution.duals)
    model.row_low[row] = 0.0
    assert not proves_infeasible(model, solution.duals)


def test_solving_again_equals_solving_afresh():
    model, rng = random_lp(1), np.random.default_rng(1)
    solver = highs.Solver(model)

    def add_row():
        model.add_rows([(np.arange(12), rng.normal(size=(1, 12)))], high=0.0)

    changes = [
        lambda: None,
        lambda: np.negative(model.cost, out=model.cost),
        lambda: model.high.put([0, 5], 0.0),
        lambda: model.row_high.put(2, 0.0),
        add_row,
        lambda: model.add_variables(1, 0.0, 1.0, -1e-6),
        lambda: model.integer.put(range(4), True),
        lambda: model.integer.fill(False),
    ]
    for change in changes:
        change()
        assert solver.solve().objective == pytest.approx(highs.solve(model).objective, abs=1e-13)


def test_an_lp_time_limit_does_not_count_earlier_runs():
    model = market_split()
    solver = highs.Solver(model)
    solver.solve(time.monotonic() + 0.3)
    model.integer[:] = False
    solver.solve(time.monotonic() + 0.25)
    assert solver._highs.getOptionValue("time_limit")[1] > 0.3


def test_target_and_cutoff_stop_one_run_only():
    solver = highs.Solver(market_split())
    reached = solver.solve(target=500)
    assert reached.status == "stopped" and reached.objective <= 500
    passed = solver.solve(cutoff=-1)
    assert passed.status == "stopped" and passed.bound > -1
    assert solver.solve(time.monotonic() + 0.1).status == "timeout"


def test_ctrl_c_is_not_swallowed():
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        highs.solve(market_split(), time.monotonic() + 5)
        timer.join()


def test_thread_counts_may_differ_between_solves():
    assert [highs.solve(random_lp(0), threads=count).status for count in (1, 2, 1)] == ["optimal"] * 3
    assert [highs.solve(knapsack(), threads=count).status for count in (1, 2, 1)] == ["optimal"] * 3


def test_what_highs_refuses_is_a_failure():
    assert "the option no_such" in highs.Solver(knapsack(), no_such=1).solve().detail
    model = knapsack()
    model.add_rows([(np.arange(1), 1.0)], low=1e30)
    assert highs.solve(model).detail == "HiGHS refused the rows"


def test_no_other_status_is_an_answer(monkeypatch):
    for status in set(highspy.HighsModelStatus.__members__.values()) - set(highs.STATUSES):
        monkeypatch.setattr(highspy.Highs, "getModelStatus", lambda _, status=status: status)
        solution = highs.solve(knapsack())
        assert (solution.status, solution.bound) == ("failed", -inf)


def test_names_are_unique_and_follow_dropped_rows():
    model = Model()
    x = np.r_[model.add_variables(2, name="x", labels=np.array([4, 0])), model.add_variables(1, name="x")]
    model.add_rows([(x, np.array([1.0, 2.0, 3.0]))], high=1.0, name="cap")
    model.keep_rows(np.array([True, False, True]))
    assert (model.variable_names(), model.row_names()) == (["x_4", "x_0", "x_0.2"], ["cap_0", "cap_2"])
    assert model.matrix().toarray().tolist() == [[1, 0, 0], [0, 0, 3]]
