"""Loaded models against onnxruntime, at other points than those that loading itself tries."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.network.heads import apply_head
from milpverify.network.summary import describe
from milpverify.witness.replay import run
from tests.builders import Builder, random_dag

ML = {"domain": "ai.onnx.ml"}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_faithful(model):
    network = load_network(model)
    for x in 3 * np.random.default_rng(1).normal(size=(8, network.inputs)).astype(np.float32).astype(float):
        theirs = run(network, x)
        ours = apply_head(network, network.circuit.forward(x))
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(1, np.abs(theirs).max()))
    return network


def rnn(b, x, directions=1, **attributes):
    weights = normal(directions, 3, 4), normal(directions, 3, 3), normal(directions, 6)
    return b("RNN", x, *weights, *attributes.pop("more", ()), hidden_size=3, outputs=2, **attributes)


def both(b, outputs):
    return b("Concat", *(b("Flatten", y, axis=0) for y in outputs), axis=1)


# Each acts on an input of shape (1, 4, 4).
PATTERNS = {
    "keras leaky where": lambda b, x: b("Where", b("Greater", x, 0.0), x, b("Mul", x, 0.3)),
    "where below zero": lambda b, x: b("Where", b("LessOrEqual", x, 0.0), 0.0, x),
    "where at a threshold": lambda b, x: b("Where", b("Not", b("Less", x, 0.5)), b("Sub", x, 0.5), 0.0),
    "where as max": lambda b, x: b("Where", b("Greater", x, t := b("Transpose", x, perm=[0, 2, 1])), x, t),
    "where as min": lambda b, x: b("Where", b("Greater", x, t := b("Transpose", x, perm=[0, 2, 1])), t, x),
    "mask": lambda b, x: b("Mul", b("Cast", b("Greater", x, 0.0), to=TensorProto.FLOAT), x),
    "constant mask": lambda b, x: b("Where", normal(4, 4) > 0, x, 2.0),
    "masked max": lambda b, x: b("ReduceMax", b("Where", np.tri(4, dtype=bool), x, -np.inf), axes=[2]),
    "min with a scalar": lambda b, x: b("Min", x, 1.0),
    "max of three": lambda b, x: b("Max", x, b("Neg", b("Transpose", x)), normal(4)),
    "clip with crossed ends": lambda b, x: b("Clip", x, 2.0, 1.0),
    "clip from above": lambda b, x: b("Clip", x, None, 1.0),
    "clip with a distant end": lambda b, x: b("Clip", x, -1e30, 1.0),
    "soft shrink": lambda b, x: b("Shrink", x, lambd=0.5, bias=0.5),
    "thresholded at zero": lambda b, x: b("ThresholdedRelu", x, alpha=0.0),
    "prelu": lambda b, x: b("PRelu", x, 2 * normal(4, 1)),
    "power of one": lambda b, x: b("Pow", x, 1.0),
    "trilu": lambda b, x: b("Trilu", x, np.int64(1), upper=0),
    "cropping pad": lambda b, x: b("Pad", x, [0, -1, 2, 0, 1, -1], 0.5),
    "pad with -inf": lambda b, x: b("MaxPool", b("Pad", x, [0, 0, 1, 0, 0, 1], -np.inf), kernel_shape=[2]),
    "backward slice": lambda b, x: b("Slice", x, [-100, 100], [-200, -100], [1, 2], [-1, -2]),
    "l1 pools": lambda b, x: b("GlobalLpPool", b("LpPool", x, kernel_shape=[2], p=1), p=1),
    "constant first": lambda b, x: b("MatMul", normal(2, 3, 4), x),
    "three operands": lambda b, x: b("Einsum", normal(4, 2), x, normal(4, 3), equation="ia,...ij,jb->...ba"),
    "weight norm": lambda b, x: b("MatMul", x, b("Div", w := normal(4, 2), b("ReduceL2", w, axes=[0]))),
    "integer weights": lambda b, x: b("Mul", x, b("DequantizeLinear", np.arange(4, dtype=np.int8), 0.1)),
    "through float64": lambda b, x: b("Cast", b("Relu", b("Cast", x, to=11)), to=1),
    "unbind": lambda b, x: b("SequenceAt", b("SplitToSequence", x, axis=1, keepdims=0), np.int64(-1)),
    "rnn": lambda b, x: both(b, rnn(b, b("Transpose", x, perm=[1, 0, 2]), activations=["Relu"])),
    "reverse rnn": lambda b, x: both(
        b, rnn(b, b("Reshape", x, [2, 2, 4]), activations=["Relu"], direction="reverse", clip=1.5)
    ),
    "bidirectional rnn": lambda b, x: both(
        b,
        rnn(
            b,
            b("Reshape", x, [2, 2, 4]),
            2,
            more=[np.int32([1, 2]), normal(2, 2, 3)],
            activations=["LeakyRelu", "HardSigmoid"],
            activation_alpha=[0.1, 0.3],
            activation_beta=[0.4, 0.4],
            direction="bidirectional",
        ),
    ),
    "regressor": lambda b, x: b(
        "LinearRegressor", b("Flatten", x), coefficients=normal(32), intercepts=[1.0, 2.0], targets=2, **ML
    ),
    "support vectors": lambda b, x: b(
        "SVMRegressor",
        b("Scaler", b("Flatten", x), offset=normal(16), scale=normal(17)[1:], **ML),
        coefficients=normal(3),
        support_vectors=normal(48),
        n_supports=3,
        rho=[0.5],
        kernel_params=[1.0, 0.0, 3.0],
        **ML,
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name):
    build = Builder()
    assert_faithful(build.model(PATTERNS[name](build, build.input(1, 4, 4))))


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_windows_with_random_attributes(kind):
    for seed in range(60):
        random, build = np.random.default_rng(seed), Builder(opset=19)
        rank = 1 + seed % 3
        kernel = random.integers(1, 4, rank)
        attributes = {"kernel_shape": kernel, "strides": random.integers(1, 4, rank)}
        if seed % 5:
            attributes["pads"] = random.integers(0, np.tile(kernel, 2))
            attributes["dilations"] = random.integers(1, 3, rank)
        else:
            attributes["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
            attributes["strides"] = np.minimum(attributes["strides"], kernel)
        inputs = [build.input(1, 4, *random.integers(5, 8, rank).tolist())]
        if kind.endswith("Pool"):
            attributes["ceil_mode"] = int(random.integers(2))
            if kind == "AveragePool":
                attributes["count_include_pad"] = int(random.integers(2))
        else:
            groups = attributes["group"] = int(random.choice([1, 2, 4]))
            inputs += [random.normal(size=(4, 4 // groups, *kernel)), random.normal(size=4)]
            if kind == "ConvTranspose" and seed % 5:
                attributes["output_padding"] = random.integers(0, attributes["strides"])
        assert_faithful(build.model(build(kind, *inputs, **attributes)))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [9, 10, 13, 19])
def test_resizing_with_random_attributes(mode, opset):
    for seed in range(20):
        random, build = np.random.default_rng(seed), Builder(opset=opset)
        x = build.input(1, 1, *random.integers(3, 8, 2).tolist())
        scales = np.r_[1, 1, random.choice([1, 1.5, 2, 3, *([0.5, 0.7] if opset > 9 else [])], 2)]
        if opset < 11:
            build("Upsample" if opset == 9 else "Resize", x, scales, mode=mode)
        else:
            placing = random.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
            rounding = random.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
            target = [scales] if seed % 2 else [None, np.r_[1, 1, random.integers(1, 12, 2)]]
            attributes = {"coordinate_transformation_mode": str(placing), "nearest_mode": str(rounding)}
            build("Resize", x, None, *target, mode=mode, **attributes)
        assert_faithful(build.model())


@pytest.mark.parametrize("size", [1, 2, 5, 8, 11])
def test_top_values(size):
    for count in {1, (size + 1) // 2, size}:
        build = Builder()
        values, _ = build("TopK", build.input(1, size, 2), [count], axis=1, largest=count % 2, outputs=2)
        assert_faithful(build.model(values))


def test_local_function_takes_its_attributes_and_their_defaults():
    node = helper.make_node("LeakyRelu", ["a"], ["b"])
    node.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    default, opsets = helper.make_attribute("slope", 0.5), [helper.make_opsetid("", 17)]
    build = Builder()
    build("Act", build("Act", build.input(1, 1), domain="local", slope=0.25), domain="local")
    model = build.model()
    model.functions.append(helper.make_function("local", "Act", ["a"], ["b"], [node], opsets, [], [default]))
    model.opset_import.add(domain="local", version=1)
    assert assert_faithful(model).circuit.forward(np.array([-8.0])) == [-1]


REFUSED = {
    "Mul": lambda b, x: b("Mul", x, x),
    "Div": lambda b, x: b("Div", 1.0, x),
    "MatMul": lambda b, x: b("MatMul", x, x),
    "Elu": lambda b, x: b("Elu", x),
    "Sigmoid": lambda b, x: b("Mul", x, b("Sigmoid", x)),
    "Softmax": lambda b, x: b("MatMul", b("Softmax", x), normal(4, 2)),
    "Where": lambda b, x: b("Where", b("Greater", x, 1e3), 0.0, x),
    "ThresholdedRelu": lambda b, x: b("ThresholdedRelu", x),
    "Cast": lambda b, x: b("Cast", b("Cast", x, to=TensorProto.INT32), to=TensorProto.FLOAT),
    "Dropout": lambda b, x: b("Dropout", x, 0.5, True),
    "RandomNormal": lambda b, x: b("Add", x, b("RandomNormal", shape=[4])),
    "RNN": lambda b, x: rnn(b, x)[0],
    "MaxPool": lambda b, x: b("Cast", b("MaxPool", x, kernel_shape=[2], outputs=2)[1], to=1),
    "Reshape": lambda b, x: b("Reshape", x, [5, 5]),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_refusal_names_the_operator_and_its_node(kind):
    build = Builder()
    with pytest.raises(
        InputError, match=rf"^the model: operator {kind} at node '{kind.lower()}\d+': [^\n]+$"
    ):
        load_network(build.model(REFUSED[kind](build, build.input(1, 4, 4))))


@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e14])
@pytest.mark.parametrize("seed", range(4))
def test_random_dags_match_a_session_of_the_original_model(seed, scale):
    model = random_dag(seed, scale)
    network, x = load_network(model), normal(4).astype(np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (theirs,) = session.run(None, {"x0": x.reshape(session.get_inputs()[0].shape)})
    np.testing.assert_allclose(network.circuit.forward(x), theirs[0], atol=1e-5 * scale)
    assert sum(row.relus for row in describe(network)) == network.circuit.kinds.rectified.sum()


def test_convolutions_stay_sparse_and_fold_their_batch_norm():
    build = Builder()
    x = build("Conv", build.input(1, 2, 30, 30), normal(4, 2, 3, 3))
    build("Relu", build("BatchNormalization", x, normal(4), normal(4), normal(4), np.ones(4)))
    network, size = assert_faithful(build.model()), 4 * 28 * 28
    assert np.diff(network.circuit.starts).tolist() == [size, size]
    assert network.circuit.weights.nnz == 18 * size + size
    assert [(row.kind, row.size, row.relus) for row in describe(network)[1:]] == [
        ("Conv", size, 0),
        ("Relu", size, size),
    ]


@pytest.mark.parametrize("residual", [False, True])
def test_weights_grow_linearly_with_depth(residual):
    build = Builder()
    x = build.input(1, 5)
    for _ in range(60):
        y = build("LeakyRelu", build.dense(x, normal(5, 5) / 9), alpha=0.2)
        x = build("Add", x, y) if residual else y
    assert assert_faithful(build.model()).circuit.weights.nnz < 60 * 80


def test_a_bottleneck_is_not_multiplied_out():
    build = Builder()
    build.dense(build.dense(build.input(1, 2000), normal(2, 2000)), normal(2000, 2))
    assert assert_faithful(build.model()).circuit.weights.nnz == 8000
