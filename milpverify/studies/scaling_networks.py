"""Seeded ReLU networks of any depth and width, whose output really depends on their input.

Ordinary random layers forget their input within a few dozen steps, and what is left is trivial to verify.
These layers are orthogonal, so they keep distances, and their ReLUs cut off only a little.
"""

from math import sqrt

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from milpverify.arrays import Floats

CLASSES = 10

CALIBRATION_POINTS = 4096
"""Points that place the ReLUs' thresholds. At depth 500 each ReLU is still off on eight of them."""


def generate_network(depth: int, width: int, inputs: int, switching: float = 1, seed: int = 0) -> ModelProto:
    """A classifier on [0, 1]^inputs with `depth` hidden layers of `width` ReLUs.

    The share `switching` of the ReLUs are each off on 1 / (depth + 1) of the cube, so the signal lost on
    the way is the same at any depth. The others are on in the whole cube: every layer is 1-Lipschitz,
    so no neuron moves by more than sqrt(inputs) / 2 from its value at the centre.
    """
    rng = np.random.default_rng([seed, depth, width, inputs])
    ranks = rng.permutation(depth * width).reshape(depth, width)
    values = np.vstack([np.full(inputs, 0.5), rng.random((CALIBRATION_POINTS, inputs))])
    layers = []
    for switches in ranks < round(switching * depth * width):
        matrix = _orthogonal(rng, width, values.shape[1])
        z = values @ matrix.T
        always_on = z[0] - sqrt(inputs) / 2 - 0.01
        bias = -np.where(switches, np.quantile(z, 1 / (depth + 1), axis=0), always_on)
        layers.append((matrix, bias))
        values = np.maximum(z + bias, 0)
    # Scores of equal mean and spread, so that the classes share the cube.
    matrix = rng.standard_normal((CLASSES, width))
    matrix /= (values @ matrix.T).std(axis=0)[:, None]
    return _chain([*layers, (matrix, -matrix @ values.mean(axis=0))])


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    basis, triangle = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    basis = basis * np.sign(triangle.diagonal())  # the one choice that no LAPACK is free to make otherwise
    return np.asarray(basis if rows >= columns else basis.T)


def _chain(layers: list[tuple[Floats, Floats]]) -> ModelProto:
    nodes, constants = [], []
    for k, (matrix, bias) in enumerate(layers):
        constants += [numpy_helper.from_array(matrix.astype(np.float32), f"w{k}")]
        constants += [numpy_helper.from_array(bias.astype(np.float32), f"b{k}")]
        nodes += [helper.make_node("Gemm", [f"x{k}", f"w{k}", f"b{k}"], [f"z{k}"], transB=1)]
        nodes += [helper.make_node("Relu", [f"z{k}"], [f"x{k + 1}"])]
    first = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, layers[0][0].shape[1]])
    last = helper.make_tensor_value_info(f"z{len(layers) - 1}", TensorProto.FLOAT, [1, CLASSES])
    graph = helper.make_graph(nodes[:-1], "generated", [first], [last], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
