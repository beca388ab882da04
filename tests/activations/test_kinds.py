"""Each activation's lines and rows against its own values, and what becomes of an unknown kind."""

import numpy as np
import pytest

from milpverify.activations import ACTIVATIONS, Kinds, activation_of
from milpverify.bounding import sweeps
from milpverify.bounding.relaxation import relax
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.solvers.highs import solve
from milpverify.solvers.model import Model

LOW, HIGH = np.array([-3.0, -0.5, -1e-3]), np.array([1.0, 2.0, 1e3])

activations = pytest.mark.parametrize(
    "activation", ACTIVATIONS.values(), ids=[kind.name for kind in ACTIVATIONS]
)


@activations
def test_lines_enclose_the_values_and_pieces_cover_the_range(activation):
    z = np.vstack([np.linspace(LOW, HIGH, 101), np.zeros(3)])
    slope, height = activation.parallel_lines(LOW, HIGH)
    above = activation.value(z) - slope * z
    assert above.min(axis=0) == pytest.approx(0) and above.max(axis=0) == pytest.approx(height)
    (start, middle), (again, stop) = activation.pieces(-3.0, 1.0)
    assert (start, middle, stop) == (-3, again, 1)
    assert not activation.is_unstable(np.array([start, again]), np.array([middle, stop])).any()


@activations
def test_slopes_match_finite_differences(activation):
    step, z = 1e-7, np.array([-2.0, 0.3])
    assert (activation.value(z + step) - activation.value(z)) / step == pytest.approx(
        activation.slope(z) * 1.0
    )
    moved = [activation.gap(LOW + step, HIGH), activation.gap(LOW, HIGH - step)]
    shrinkage = (activation.gap(LOW, HIGH) - moved).T / step
    assert shrinkage == pytest.approx(activation.gap_slopes(LOW, HIGH), abs=1e-4)


@activations
@pytest.mark.parametrize("at", [-3.0, -1.0, 0.0, 0.5, 1.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_exact_rows_allow_only_the_value_and_relaxed_rows_allow_it_too(activation, at, sign):
    low, high, value = LOW[:1], HIGH[:1], activation.value(np.array(at))
    exact, relaxed = Model(), Model()
    (variable, factor), z = activation.exact_rows(exact, low, high)
    exact.add_rows(z, at, at)
    exact.cost[variable] = sign * factor
    assert sign * solve(exact, np.inf).objective == pytest.approx(value, abs=1e-6)
    z, y = relaxed.add_variables(1, at, at), relaxed.add_variables(1, 0.0, high, cost=sign)
    activation.relaxed_rows(relaxed, z, y, low, high)
    assert 0 <= sign * value - solve(relaxed, np.inf).objective + 1e-9 <= activation.gap(low, high)[0] + 1e-6


def test_an_unknown_kind_is_an_error_in_numpy_and_in_the_kernels():
    with pytest.raises(ValueError, match="7"):
        Kinds(np.array([0, 7]))
    with pytest.raises(ValueError, match="7"):
        activation_of(7)
    graph = Graph(1)
    graph.relu(0)
    view = relax(lower(graph))
    low, high = view.unbounded(-np.ones(1), np.ones(1))
    with pytest.raises(ValueError, match="kind of neuron"):
        sweeps.intervals(view.program._replace(kinds=7 * view.program.kinds), low, high, np.zeros(view.size))
