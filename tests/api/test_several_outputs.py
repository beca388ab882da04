"""Models with several output tensors: what Y means, which one holds the classes, and `--output`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import milpverify
from milpverify import InputError
from tests.builders import Builder
from tests.tiny import box_property, run_line

FAULTS = Path(__file__).parents[1] / "data" / "faults"


def model(*names):
    """Of x in two dimensions: features = relu(x), logits = (f0, 1 - f1), value = f0 + f1, and more."""
    build = Builder()
    x = build.input(1, 2)
    tensors = {"features": build("Relu", x)}
    tensors["logits"] = build.dense(tensors["features"], [[1, 0], [0, -1]], [0, 1])
    tensors["value"] = build.dense(tensors["features"], [[1, 1]])
    tensors["policy"] = build("Softmax", tensors["logits"])
    tensors["gate"] = build("Sigmoid", tensors["value"])
    tensors["decoded"] = build.dense(tensors["logits"], [[0, 1], [1, 0]])
    tensors["curved"] = build("Exp", x)
    renamed = {tensors[name]: name for name in names}
    for node in build.nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
    built = build.model(*names)
    for output in built.graph.output:
        output.type.tensor_type.elem_type = 1
    return built


def decide(tmp_path, network, outputs, assertion, **options):
    path = tmp_path / "p.vnnlib"
    path.write_text(box_property([0, 0], [1, 1], outputs, assertion))
    return milpverify.verify(network, path, **options)


@pytest.mark.parametrize("expected", ["sat", "unsat"])
@pytest.mark.parametrize("name", ["hidden_and_scores", "policy_and_value"])
def test_y_runs_over_all_outputs_in_file_order(name, expected):
    path = FAULTS / f"{name}.onnx"
    for network in (path, milpverify.load(path)):
        verdict = milpverify.verify(network, FAULTS / f"{name}_{expected}.vnnlib")
        assert verdict.status == expected
    if expected == "sat":
        session = onnxruntime.InferenceSession(path)
        outputs = session.run(None, {session.get_inputs()[0].name: verdict.witness[None].astype(np.float32)})
        assert verdict.outputs.tolist() == np.hstack(outputs)[0].tolist()


@pytest.mark.parametrize(("name", "as_features"), [("sat", "sat"), ("unsat", "unsat")])
def test_a_property_of_only_some_outputs_needs_a_choice(name, as_features, capsys):
    line = f"verify {FAULTS}/first_output.onnx {FAULTS}/first_output_{name}.vnnlib"
    refused = run_line(line, capsys)
    assert (
        refused.status == 2 and "5 in 'features', 2 in 'scores'" in refused.err and "--output" in refused.err
    )
    assert run_line(f"{line} --output features", capsys).out.split()[0] == as_features
    assert "no output 'Scores'" in run_line(f"{line} --output Scores", capsys).err


@pytest.mark.parametrize(
    ("assertion", "expected"),
    [
        ("(>= Y_0 1.99)", "sat"),
        ("(>= Y_0 2.01)", "unsat"),
        ("(>= Y_1 0.73)", "sat"),  # The largest share is sigmoid(1) = 0.7311.
        ("(>= Y_1 0.74)", "unsat"),
        ("(>= Y_3 0.88)", "sat"),  # sigmoid(2) = 0.8808
        ("(>= Y_3 0.89)", "unsat"),
        ("(and (>= Y_1 Y_2) (<= Y_0 1.01))", "sat"),
        ("(and (>= Y_1 Y_2) (<= Y_0 0.99))", "unsat"),
    ],
)
def test_each_output_keeps_its_own_head(assertion, expected, tmp_path):
    assert decide(tmp_path, model("value", "policy", "gate"), 4, assertion).status == expected


def test_a_condition_across_a_head_is_refused(tmp_path):
    with pytest.raises(InputError, match="not linear"):
        decide(tmp_path, model("value", "policy"), 3, "(>= Y_0 Y_1)")


def test_bounds_cover_every_output(tmp_path):
    (path := tmp_path / "p.vnnlib").write_text(box_property([0, 0], [1, 1], 0, "true"))
    ranges = milpverify.bounds(model("value", "gate"), path)
    assert [(r.lower, r.upper) for r in ranges] == [
        pytest.approx((0, 2), abs=1e-3),
        pytest.approx((0.5, 0.8808), abs=1e-3),
    ]


def test_version_2_must_declare_the_tensors_in_file_order(tmp_path):
    def verify(*outputs):
        declared = " ".join(f"(declare-output {name} real [{size}])" for name, size in outputs)
        box = " ".join(f"(assert (<= 0 X[{k}] 1))" for k in range(2))
        path = tmp_path / "p.vnnlib"
        path.write_text(
            f"(declare-network f (declare-input X real [2]) {declared}) {box} (assert (>= V[0] 1.5))"
        )
        return milpverify.verify(model("logits", "value"), path).status

    assert verify(("L", 2), ("V", 1)) == "sat"
    with pytest.raises(InputError, match="1 \\+ 2 outputs are declared"):
        verify(("V", 1), ("L", 2))


@pytest.mark.parametrize("outputs", [("features", "logits"), ("value", "policy"), ("logits", "policy")])
def test_classes_are_found_where_only_one_output_can_hold_them(outputs):
    result = milpverify.attack(model(*outputs), [1.0, 0.5], minimize="linf")
    assert (result.label, result.upper) == (0, pytest.approx(0.25, rel=2e-4))


@pytest.mark.parametrize("outputs", [("logits", "decoded"), ("logits", "value"), ("policy", "gate")])
def test_otherwise_the_user_chooses(outputs):
    with pytest.raises(InputError, match=" output="):
        milpverify.attack(model(*outputs), [1.0, 0.5], minimize="linf")
    for network in (model(*outputs), milpverify.load(model(*outputs))):
        result = milpverify.attack(network, [1.0, 0.5], minimize="linf", output=outputs[0])
        assert (result.label, result.upper) == (0, pytest.approx(0.25, rel=2e-4))


def test_a_goal_does_not_guess_its_tensor():
    network, options = model("features", "logits"), {"minimize": "linf", "goal": "Y_1 >= 0.9"}
    with pytest.raises(InputError, match=" output="):
        milpverify.attack(network, [1.0, 0.25], **options)
    for output, distance in ("features", 0.65), ("logits", 0.15):
        result = milpverify.attack(network, [1.0, 0.25], output=output, **options)
        assert result.upper == pytest.approx(distance, rel=2e-4)


def test_an_output_that_is_not_chosen_may_be_of_any_kind(tmp_path):
    with pytest.raises(InputError, match="Exp"):
        milpverify.load(model("curved", "value"))
    chosen = milpverify.load(model("curved", "value"), output="value")
    assert decide(tmp_path, chosen, 1, "(>= Y_0 2.01)").status == "unsat"
