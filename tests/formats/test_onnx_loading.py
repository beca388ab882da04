"""Files, inputs, outputs, limits and the check against onnxruntime."""

import csv
import gzip
import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from milpverify.errors import InputError
from milpverify.formats.onnx import files, load_network
from milpverify.formats.onnx.calls import OPERATORS, Operator
from milpverify.network.graph import Graph
from milpverify.network.heads import class_labels, predicted_class
from milpverify.witness.replay import run
from tests.builders import Builder, mlp, random_dag, random_mlp
from tests.formats.test_onnx_operators import ML, assert_faithful, normal


def refused(source, pattern):
    with pytest.raises(InputError, match=pattern) as caught:
        load_network(source)
    assert str(caught.value).isprintable()


def test_every_kind_of_source_gives_the_same_network(tmp_path):
    model = random_dag(3)
    data, x = model.SerializeToString(), normal(4)
    (tmp_path / "a.onnx").write_bytes(data)
    (tmp_path / "b.onnx.gz").write_bytes(gzip.compress(data))
    network = load_network(model)
    assert model.SerializeToString() == data
    others = [load_network(s) for s in (data, str(tmp_path / "a.onnx"), tmp_path / "b.onnx.gz")]
    for other in [*others, pickle.loads(pickle.dumps(network))]:
        assert (other.circuit.forward(x) == network.circuit.forward(x)).all()
        assert (run(other, x) == run(network, x)).all()


def test_the_dag_shows_what_the_output_depends_on():
    graph = Graph(2)
    first = graph.affine([0], np.eye(2), np.zeros(2), "first", "Gemm")
    graph.relu(0, "unused")
    hidden = graph.relu(first, "hidden")
    total = graph.affine([hidden, 0], np.ones((1, 4)), np.zeros(1), "skip", "Add")
    assert set(graph.dag.edges) == {(0, first), (first, hidden), (hidden, total), (0, total)}
    assert dict(graph.dag.nodes(data="node")) == {index: graph[index] for index in (0, first, hidden, total)}
    loaded = load_network(random_dag(3)).graph
    assert nx.is_directed_acyclic_graph(loaded.dag) and len(loaded.dag) > 5
    assert nx.ancestors(loaded.dag, loaded.output) == set(loaded.dag) - {loaded.output}


def test_loading_imports_no_heavy_package(tmp_path):
    onnx.save(random_dag(3), tmp_path / "a.onnx")
    script = "import sys, milpverify.formats.onnx as m; m.load_network('a.onnx'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "onnxruntime" in modules and not {"networkx", "pandas"} & set(modules)


@pytest.mark.parametrize(
    "code",
    [
        "import milpverify.workers.worker, milpverify.search.solve, milpverify.witness.replay",
        "from milpverify.cli import main\nwith contextlib.suppress(SystemExit): main(['--help'])",
    ],
)
def test_idle_workers_and_help_do_not_import_onnx(code):
    script = f"import contextlib, sys\n{code}\nprint(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert "milpverify" in modules and "onnx" not in modules


def test_missing_truncated_and_foreign_files(tmp_path):
    refused(tmp_path / "absent.onnx", "absent.onnx: .*No such file")
    refused(tmp_path, "cannot be read")
    data = random_dag(3).SerializeToString()
    for damaged in [
        *(data[:size] for size in range(0, len(data) - 30, 7)),
        gzip.compress(data)[:-9],
        b"a,b\n1,2",
    ]:
        refused(damaged, "not an ONNX model, or a truncated one")


def test_damaged_bytes_are_refused_or_read_faithfully():
    random, read = np.random.default_rng(0), 0
    for seed in range(300):
        data = bytearray(random_dag(seed % 4).SerializeToString())
        data[random.integers(len(data))] = random.integers(256)
        try:
            read += load_network(bytes(data)).inputs > 0
        except InputError as error:
            assert str(error).isprintable()
    assert 0 < read < 300


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, and a function that changes where it looks for its weights."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(mlp([[[2.0, 3.0]]]), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").write_bytes((path.parent / "w.bin").read_bytes())

    def pointing_at(location):
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            next(entry for entry in tensor.external_data if entry.key == "location").value = location
        path.write_bytes(model.SerializeToString())
        return path

    return pointing_at


def test_external_weights_travel_with_the_network(external):
    path = external("w.bin")
    network = pickle.loads(pickle.dumps(load_network(path)))
    refused(path.read_bytes(), "pass the model's path")
    (path.parent / "w.bin").write_bytes(b"abc")
    refused(path, "'w.bin' is truncated")
    (path.parent / "w.bin").unlink()
    refused(path, "'w.bin' is missing")
    assert run(network, np.ones(2)) == [5]


def test_external_weights_come_only_from_the_models_folder(external, tmp_path):
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "w.bin")
    (tmp_path / "model" / "up").symlink_to(tmp_path)
    for location in "../w.bin", str(tmp_path / "w.bin"), "link.bin", "up/w.bin":
        refused(external(location), "outside the model's folder")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("kind", ["MatMul", "Add", "Mul", "Div", "PRelu", "Max"])
def test_weights_must_be_finite(kind, bad):
    build = Builder()
    build(kind, build.input(1, 2), [[1.0, bad]] * (2 if kind == "MatMul" else 1))
    refused(build.model(), "NaN or infinity")


BOMBS = [
    lambda b, x: b("Expand", x, [10**6, 10**6, 1, 2]),
    lambda b, x: b("Tile", x, [1, 10**6, 10**6]),
    lambda b, x: b("Pad", x, [0, 0, 0, 0, 0, 10**12]),
    lambda b, x: b("Add", x, b("ConstantOfShape", [10**6, 10**6, 2])),
    lambda b, x: b("Add", x, b("Range", 0.0, 1e12, 1.0)),
    lambda b, x: b("Add", x, b("OneHot", [0], np.int64(10**12), [0.0, 1.0])),
    lambda b, x: b("Add", b("Expand", x, [10**6, 1, 2]), b("Expand", x, [1, 10**6, 2])),
    lambda b, x: b("Resize", x, None, [1.0, 1.0, 1e12]),
    lambda b, x: b("MaxPool", x, kernel_shape=[10**9], pads=[10**9 - 1] * 2),
    lambda b, x: b("Conv", b("Expand", x, [1, 1, 500_000, 2]), b("ConstantOfShape", [8, 1, 1000, 2])),
    lambda b, x: b("ConvTranspose", x, np.ones((1, 1, 1)), strides=[10**12]),
    lambda b, x: b("CumSum", b("Tile", x, [1, 1, 10**5]), np.int64(2)),
    lambda b, x: b("Relu", b.input(1, 10**6, 10**6)),
]


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_cannot_ask_for_a_huge_tensor(bomb):
    build = Builder()
    refused(build.model(bomb(build, build.input(1, 1, 2))), "too large")


def test_the_size_limit_applies_after_decompression(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10**6)
    refused(gzip.compress(bytes(2 * 10**6)), "too large")


def test_cycles_and_endless_recursion():
    build = Builder()
    build("Add", build.input(1, 2), "relu1_0")
    build("Relu", "add0_0")
    refused(build.model(), "cycle")
    build = Builder()
    build("Again", build.input(1, 2), domain="local")
    model, node = build.model(), helper.make_node("Again", ["a"], ["b"], domain="local")
    model.functions.append(helper.make_function("local", "Again", ["a"], ["b"], [node], []))
    refused(model, "levels of nested")


@pytest.mark.parametrize("head", [None, "Softmax"])
@pytest.mark.parametrize("depth", [1, 200])
def test_a_misread_operator_is_caught(monkeypatch, depth, head):
    build = Builder()
    x = build("Abs", build.input(1, 8))
    for k in range(depth):
        turn = np.linalg.qr(np.random.default_rng(k).normal(size=(8, 8)))[0]
        x = build("Clip", build.dense(x, turn), -3.0)
    model = build.model(build(head, x) if head else x)
    assert_faithful(model)
    right = OPERATORS["", "Abs"].handler
    monkeypatch.setitem(OPERATORS, ("", "Abs"), Operator(lambda call: right(call).scaled(1.02), False))
    refused(model, "differ by")


@pytest.mark.parametrize("scale", [1e-10, 1e14])
def test_the_check_follows_the_scale_of_the_outputs(monkeypatch, scale):
    monkeypatch.setitem(OPERATORS, ("", "Relu"), OPERATORS["", "Identity"])
    refused(random_dag(0, scale), "differ by")


def test_cancellation_in_float32_is_no_mismatch():
    build = Builder()
    x = build.dense(build.input(1, 3), normal(3, 3), [1e5] * 3)
    build("Relu", build("Div", build("Sub", x, 1e5), 0.01))
    assert load_network(build.model()).outputs == 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_types(dtype):
    network = load_network(random_mlp(0, [4, 8, 3], "Softmax", dtype))
    assert (network.dtype, network.epsilon) == (dtype, np.finfo(dtype).eps)


def test_newest_versions_unsorted_nodes_and_sparse_weights():
    model = random_mlp(0, [2, 3, 2])
    expected = run(load_network(model), np.ones(2))
    model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, onnx.defs.onnx_opset_version()
    model.graph.node.reverse()
    dense = model.graph.initializer.pop(0)
    values = numpy_helper.from_array(numpy_helper.to_array(dense).ravel(), dense.name)
    indices = numpy_helper.from_array(np.arange(6))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 2]))
    np.testing.assert_allclose(load_network(model).circuit.forward(np.ones(2)), expected, rtol=1e-5)


def test_inputs_are_joined_in_order():
    build = Builder()
    build("Sub", build("Flatten", build.input("N", 1, 2)), build.input("N", 1))
    network = load_network(build.model())
    assert network.input_shapes == ((1, 2), (1,))
    assert run(network, np.array([5, 7, 1])).tolist() == [4, 6]


def test_inputs_need_a_fixed_size_and_a_float_type():
    build = Builder()
    build("Relu", build.input("N", 3, "width"))
    refused(build.model(), "axis 2 of its input 'x0' has no fixed size")
    build = Builder(np.int64)
    build("Abs", build.input(1, 3))
    refused(build.model(), "of type int64")


@pytest.mark.parametrize("baked", ["shape", "constant"])
def test_a_fixed_batch_is_one_item(baked):
    build = Builder()
    x = build("Reshape", build("MaxPool", build.input(6, 2, 4), kernel_shape=[2]), [6, -1])
    x = build("Concat", x, np.ones((6, 1)), axis=1) if baked == "constant" else x
    build("Softmax", build.dense(build("Relu", x), normal(3, 7 if baked == "constant" else 6)))
    network = assert_faithful(build.model())
    assert (network.batch, network.input_shapes, network.outputs) == (6, ((2, 4),), 3)
    assert network.circuit.kinds.rectified.sum() <= 13


def test_a_batch_beyond_the_limits_is_still_one_item():
    build = Builder()
    build.dense(
        build("Relu", build.dense(build("Reshape", build.input(512, 20, 20), [512, -1]), normal(400, 400))),
        normal(3, 400),
    )
    network = assert_faithful(build.model())
    assert (network.batch, network.inputs, network.circuit.kinds.rectified.sum()) == (512, 400, 400)


def test_a_first_axis_whose_items_mix_is_no_batch():
    build = Builder()
    x = build.input(2, 3)
    build("Add", x, build("Relu", build("Sub", build("ReduceSum", x, [0]), 1e4)))
    network = assert_faithful(build.model())
    assert (network.batch, network.input_shapes, network.outputs) == (1, ((2, 3),), 6)


def test_choice_of_scores_among_outputs():
    build = Builder()
    features = build("Relu", build.dense(build.input(1, 2), normal(5, 2)))
    logits, other = build.dense(features, normal(3, 5)), build.dense(features, normal(1, 5))
    probabilities, label = build("Softmax", logits), build("ArgMax", logits, axis=1)
    named = build("Gather", [7, 8, 9], label)
    for outputs, head, labels in [
        ([features, logits], "identity", (0, 1, 2)),
        ([other, probabilities], "softmax", (0, 1, 2)),
        ([label], "identity", (0, 1, 2)),
        ([named, features, probabilities], "softmax", (7, 8, 9)),
        ([other, logits], "identity", ()),
    ]:
        network = assert_faithful(build.model(*outputs))
        assert (network.head, class_labels(network), network.outputs) == (head, labels, len(labels) or 4)


@pytest.mark.parametrize(
    ("rows", "transform", "head"),
    [(2, "NONE", "identity"), (1, "LOGISTIC", "sigmoid_pair"), (3, "LOGISTIC", "sigmoid_shares")],
)
def test_linear_classifier(rows, transform, head):
    build, names = Builder(), ("no", "yes", "<b>")[: max(rows, 2)]
    weights = {"coefficients": normal(2 * rows), "intercepts": normal(rows), "post_transform": transform}
    label, scores = build(
        "LinearClassifier", build.input("N", 2), classlabels_strings=names, outputs=2, **weights, **ML
    )
    scores = build("Normalizer", scores, norm="L1", **ML) if rows > 2 else scores
    network = assert_faithful(build.model(label, scores))
    assert (network.head, network.class_names) == (head, names)


def test_a_support_vector_machine_predicts_its_first_label_for_a_positive_score():
    build = Builder()
    vectors = {"coefficients": [1.0, -0.5], "support_vectors": [2.0, 2.0], "vectors_per_class": [1, 1]}
    kernel = {"kernel_params": [1.0, 0.0, 3.0], "rho": [0.0]}
    build("SVMClassifier", build.input(1, 1), classlabels_ints=[4, 9], outputs=2, **vectors, **kernel, **ML)
    network = assert_faithful(build.model())
    assert class_labels(network)[predicted_class(network, run(network, np.ones(1)))] == 4


def test_sigmoids_with_a_decision_or_divided_by_their_sum():
    build = Builder()
    p = build("Sigmoid", build.input(1, 3))
    decision = build("Cast", build("Greater", p, 0.5), to=7)
    shares = build("Div", p, build("ReduceSum", build("Abs", p), [1]))
    assert assert_faithful(build.model(decision, p)).head == "sigmoid"
    assert assert_faithful(build.model(shares)).head == "sigmoid_shares"
    refused(build.model(decision), "operator Sigmoid at node")


def test_zoo(shared):
    with open(shared / "zoo" / "index.csv", newline="") as index:
        for row in csv.DictReader(index):
            path = shared / "zoo" / row["file"]
            if row["expect"] == "accept":
                shapes = "+".join("x".join(map(str, shape)) for shape in assert_faithful(path).input_shapes)
                assert shapes == "+".join(part.partition("x")[2] for part in row["input_shape"].split("+"))
            else:
                refused(path, f"operator {row['expect'].removeprefix('refuse:')} at node '")


def test_reference_networks_load(shared):
    paths = [
        *shared.glob("nets/*.onnx"),
        *shared.glob("cases/*.onnx"),
        *shared.glob("deep/*h20_depth500.onnx"),
    ]
    assert all(load_network(path).outputs > 1 for path in paths)


def test_a_tensor_within_the_model_can_be_the_output():
    build = Builder()
    scores = build.dense(build("Relu", build.input(1, 2)), [[1.0, -2.0]], [0.5])
    model = build.model(build("Sign", scores))
    refused(model, "Sign")
    network = load_network(model, output=scores)
    assert network.circuit.forward(np.array([3.0, 1.0])) == [1.5]


def test_a_large_matrix_that_is_mostly_zero_stays_small():
    weights, build = np.zeros((400, 500)), Builder()
    weights[[3, 399], [7, 0]] = 2, -1
    network = load_network(build.model(build.dense(build.input(1, 500), weights)))
    stored = network.graph[1].operation.weights
    assert stored.size == 2 and (stored.toarray() == weights).all()
