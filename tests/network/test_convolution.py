"""Convolutions as operators give what their written-out rows and onnxruntime give."""

import pickle

import numpy as np
import pytest

from milpverify import InputError, tuning
from milpverify.formats.onnx import load_network
from milpverify.network import model
from milpverify.network.convolution import Convolution
from milpverify.network.structured import StructuredCircuit
from milpverify.witness.replay import run
from tests.builders import Builder
from tests.convolutional import convolution, random_convolutional, structured


@pytest.mark.parametrize("seed", range(60))
def test_products_are_those_of_the_rows(seed):
    random, build = np.random.default_rng(seed), Builder()
    shape = (1, int(random.choice([1, 4, 6])), *random.integers(2, 8, 1 + seed % 3).tolist())
    network = load_network(build.model(convolution(random, build, build.input(*shape), shape)[0]))
    operator = network.graph[1].operation.weights
    assert isinstance(operator, Convolution)
    rows = network.graph.dag.nodes[1]["node"].operation.weights.toarray()
    x, y = random.normal(size=(rows.shape[1], 3)), random.normal(size=(len(rows), 3))

    assert rows @ x[:, 0] == pytest.approx(run(network, x[:, 0]) - run(network, 0 * x[:, 0]), abs=1e-5)
    assert operator @ x == pytest.approx(rows @ x) and operator @ x[:, 0] == pytest.approx(rows @ x[:, 0])
    assert operator.T @ y == pytest.approx(rows.T @ y)
    assert (operator @ x[:, :0]).shape == (len(rows), 0)
    assert abs(operator) @ x == pytest.approx(abs(rows) @ x)
    assert operator.nonzeros == operator.size == np.count_nonzero(rows)
    assert pickle.loads(pickle.dumps(operator)) @ x == pytest.approx(rows @ x)


@pytest.mark.parametrize("seed", range(27))
def test_a_structured_circuit_is_the_model(seed):
    network = load_network(random_convolutional(seed))
    circuit, points = structured(network), np.random.default_rng(seed).normal(size=(3, network.inputs))
    assert circuit.forward(points) == pytest.approx(network.circuit.forward(points), abs=1e-12)
    assert circuit.forward(points[0]) == pytest.approx(run(network, points[0]), abs=1e-4)


def test_the_size_of_the_convolutions_chooses_the_form(monkeypatch):
    small = load_network(random_convolutional(1))
    assert small.layered is small.circuit
    monkeypatch.setattr(tuning, "WRITTEN_CONVOLUTIONS", small.graph.convolved - 1)
    monkeypatch.setattr(model, "MAX_WEIGHTS", 10)
    large = load_network(random_convolutional(1))
    assert isinstance(large.layered, StructuredCircuit)
    with pytest.raises(InputError, match="convolutions written out"):
        large.layered.written  # noqa: B018
