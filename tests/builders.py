"""Small ONNX models for tests."""

from itertools import pairwise

import numpy as np
from onnx import helper, numpy_helper


class Builder:
    """Adds nodes in order. A node's input is a tensor's name, a constant, or None if it is left out."""

    def __init__(self, dtype=np.float32, opset=17):
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)
        )
        return name

    def name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, kind, *inputs, outputs=1, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        names = [f"{name}_{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(kind, list(map(self.name, inputs)), names, name, **attributes))
        return names if outputs > 1 else names[0]

    def dense(self, x, weights, bias=None):
        """weights @ x + bias."""
        weights = np.asarray(weights, float)
        bias = np.zeros(len(weights)) if bias is None else np.asarray(bias, float)
        return self("Gemm", x, weights, bias, transB=1)

    def model(self, *outputs):
        """The model with these outputs, or with that of the last node."""
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 2)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def mlp(weights, biases=None, head=None, dtype=np.float32):
    """Dense layers with ReLUs between them. Weights are [outputs, inputs]; `head` is an operator's name."""
    build = Builder(dtype)
    x = build.input(1, np.shape(weights[0])[1])
    for k, matrix in enumerate(weights):
        x = build.dense(build("Relu", x) if k else x, matrix, None if biases is None else biases[k])
    return build.model(build(head, x) if head else x)


def random_mlp(seed, sizes, head=None, dtype=np.float32):
    """`sizes` runs from the inputs to the outputs."""
    random = np.random.default_rng(seed)
    weights = [random.normal(size=(after, before)) * (2 / before) ** 0.5 for before, after in pairwise(sizes)]
    return mlp(weights, [0.3 * random.normal(size=size) for size in sizes[1:]], head, dtype)


def random_dag(seed, scale=1.0, inputs=4, outputs=3):
    """A network of at most 11 ReLUs, maxima included, for 4 inputs.

    seed % 4 chooses its kind: dense, residual, convolution with max pooling, or convolution with both.
    The first layer's weights and all biases are multiplied by `scale`, and so then is every activation.
    """
    random, build = np.random.default_rng(seed), Builder()

    def dense(x, before, after, gain=1.0):
        weights = gain * random.normal(size=(after, before)) * (2 / before) ** 0.5
        return build.dense(x, weights, 0.3 * scale * random.normal(size=after))

    if seed % 4 < 2:
        x = build("Relu", dense(build.input(1, inputs), inputs, 4, scale))
    else:
        kernel, bias = scale * random.normal(size=(2, 1, 2)), 0.3 * scale * random.normal(size=2)
        x = build("Conv", build.input(1, 1, inputs), kernel, bias, pads=[0, 1])
        x = build("Flatten", build("MaxPool", x, kernel_shape=[2], strides=[2]))
        x = build("Relu", dense(x, inputs // 2 * 2, 4))
    hidden = build("Relu", dense(x, 4, 3))
    if seed % 2:
        return build.model(dense(build("Add", x, dense(hidden, 3, 4)), 4, outputs))
    return build.model(dense(hidden, 3, outputs))
