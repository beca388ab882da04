"""The order of a circuit's neurons."""

import re

import numpy as np
import pytest

import milpverify
from milpverify.formats.onnx import load_network
from milpverify.network.lowering import lower
from milpverify.witness.replay import run
from tests.builders import Builder


def test_neurons_with_one_receptive_field_are_neighbours():
    rng, build = np.random.default_rng(0), Builder()
    x = build("Relu", build("Conv", build.input(1, 2, 6, 6), rng.normal(size=(4, 2, 3, 3)), pads=[1] * 4))
    x = build("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = build("Relu", build("Conv", x, rng.normal(size=(3, 4, 2, 2)), rng.normal(size=3)))
    network = load_network(build.model(build.dense(build("Flatten", x), rng.normal(size=(3, 12)))))

    fields = network.circuit.layers[0].dense.reshape(36, 4, -1) != 0
    assert (fields == fields[:, :1]).all()
    for point in rng.normal(size=(5, 72)):
        for grouped in (True, False):
            scores = lower(network.graph, grouped).forward(point)
            assert scores == pytest.approx(run(network, point), abs=1e-4)


def test_an_export_numbers_neurons_as_the_model_does(tmp_path):
    build = Builder()
    x = build("Relu", build("Conv", build.input(1, 1, 3), np.ones((2, 1, 1)), [-5.0, -1.0]))
    model = build.model(build.dense(build("Flatten", x), [[0] * 6, [1] * 6], [0.1, 0]))
    # Only the first position of the second channel can switch.
    milpverify.export(model, [[1.0, 0.0, 0.0]], linf=0.5, out=tmp_path / "query.lp")
    assert set(re.findall(r"layer1_on_\d+", (tmp_path / "query.lp").read_text())) == {"layer1_on_3"}
