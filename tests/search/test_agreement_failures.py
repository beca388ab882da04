"""Whatever goes wrong inside a search, what it then claims is still true."""

from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest

from milpverify import clock
from milpverify.problem import Settings
from milpverify.reasons import Reason
from milpverify.regions import COSTS
from milpverify.search.solve import decide, minimize
from milpverify.solvers.highs import Solver
from milpverify.solvers.model import Solution
from tests.scenarios import ROUNDING, SEEDS, scenario

FEWER_SEEDS = SEEDS[::4]
FAILURES = {
    "error": lambda model: Solution("failed", detail="forced"),
    "timeout": lambda model: Solution("timeout"),
    "unbounded": lambda model: Solution("unbounded"),
    "nan": lambda model: Solution(
        "optimal", np.full(len(model.low), nan), nan, nan, np.full(len(model.row_low), nan)
    ),
}

pytestmark = pytest.mark.parametrize("method", ["exact", "milp"])


def check_claims(case, problem_of, method, seconds):
    """Run without attacks, so that no witness hides a false proof. Returns the outcomes."""

    def settings():
        return Settings(method=method, attacks=False, deadline=clock.now() + seconds)

    outcomes = []
    for region in (region for region, violated in case.balls() if violated):
        outcomes.append(outcome := decide(problem_of(region), settings()))
        if outcome.witness is None:
            assert not outcome.proved
        else:
            case.check_witness(outcome.witness, region)
    for name in (name for name in ("linf", "l2", "count+l1") if 0 < case.least(name) < inf):
        outcomes.append(outcome := minimize(problem_of(case.region), COSTS[name], settings()))
        assert outcome.lower <= case.least(name) * (1 + 1e-7)
        assert not outcome.proved or outcome.upper <= case.least(name) * (1 + 2e-4) + ROUNDING
    assert all(outcome.proved or outcome.witness is not None or outcome.reason for outcome in outcomes)
    return outcomes


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_a_failing_solver_proves_nothing_false(seed, failure, method, monkeypatch):
    monkeypatch.setattr(Solver, "solve", lambda self, *args, **options: FAILURES[failure](self.model))
    check_claims(scenario(seed), scenario(seed).problem, method, 0.1)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_a_witness_that_never_replays_is_no_proof(seed, method):
    case = scenario(seed)
    outcomes = check_claims(
        case, lambda region: replace(case.problem(region), accept=lambda x: None), method, 0.1
    )
    assert not any(outcome.proved for outcome in outcomes)


@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_an_expired_deadline_is_no_proof(seed, method):
    outcomes = check_claims(scenario(seed), scenario(seed).problem, method, -1.0)
    assert all(
        not outcome.proved and outcome.reason is Reason.TIMED_OUT
        for outcome in outcomes
        if outcome.witness is None
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("place", ["weight", "bias"])
@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_nan_in_the_network_is_no_proof(seed, place, method):
    problem = scenario(seed).problem()
    circuit = problem.circuit
    weights, bias = circuit.weights.copy(), circuit.bias.copy()
    if place == "weight":
        weights.data[weights.indptr[circuit.size - circuit.outputs] :] = nan
    else:
        bias[-circuit.outputs :] = nan
    broken = replace(problem, circuit=replace(circuit, weights=weights, bias=bias), accept=lambda x: None)
    assert not decide(broken, Settings(method=method, deadline=clock.now() + 0.1)).proved
    assert not minimize(broken, COSTS["linf"], Settings(method=method, deadline=clock.now() + 0.1)).proved
