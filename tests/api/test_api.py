import dataclasses
import json
import pickle
import time
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import milpverify
from milpverify import Attack, Certificate, InputError
from milpverify.api.answer import Sample, to_result
from milpverify.api.indices import indices
from milpverify.api.queries import make_query
from milpverify.api.verification import decide_cases
from milpverify.formats.vnnlib import parse_goal
from milpverify.problem import Outcome, Settings
from milpverify.properties import Case
from milpverify.reasons import Reason
from tests.builders import mlp
from tests.tiny import LEAD, NORMAL, X, box_property, classifier, scores

EXAMPLES = Path(__file__).parents[2] / "examples"
ONE = {"workers": 1}


@pytest.fixture(scope="module")
def net():
    return milpverify.load(classifier())


@pytest.fixture
def box(tmp_path):
    def write(assertion, radius=0.125, outputs=3):
        path = tmp_path / f"box{len(list(tmp_path.iterdir()))}.vnnlib"
        path.write_text(box_property(X - radius, X + radius, outputs, assertion))
        return path

    return write


@pytest.mark.parametrize("method", ["exact", "milp"])
@pytest.mark.parametrize(
    ("cost", "minimum"),
    [
        ("linf", LEAD / 7.5),
        ("l1", LEAD / 4),
        ("l2", LEAD / np.linalg.norm(NORMAL)),
        ("l0", 1),
        ("count+l1", 1.5),
        ("count+l2sq", 1.25),
    ],
)
def test_minimal_attacks_match_the_closed_form(net, cost, minimum, method, capfd):
    result = milpverify.attack(net, X, minimize=cost, input_range=(-1, 1), method=method, **ONE)
    assert (result.status, result.label, result.predicted) == ("optimal", 0, 0)
    assert result.lower <= minimum + 1e-9 and result.upper == pytest.approx(minimum, rel=2e-4)
    outputs, step = scores(classifier(), result.witness), result.witness - X
    assert outputs.argmax() == result.witness_label == 1
    assert result.changed == np.count_nonzero(step) == result.ppi / 25
    assert result.tpc == pytest.approx(result.changed + np.abs(step).sum())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "minimum"),
    [
        ({"inputs": "0:2"}, LEAD / 3),
        ({"inputs": [1]}, LEAD / 2),
        ({"weights": [1, 2, 4, 0.5]}, LEAD / 4),
        ({"input_range": ([-1, -1, 0.25, -1], 1)}, LEAD / 3.5),
        ({"goal": "Y_0 <= -1"}, 3 / 7.5),
        ({"goal": ["Y_0 >= 3", "Y_0 <= 4"]}, 1 / 7.5),
        ({"target": 1}, LEAD / 7.5),
        ({"target": "1", "goal": "Y_0 <= -1"}, 3 / 7.5),
        ({"target": 0}, 0),
        ({"l0": 1, "input_range": (-1, 1)}, LEAD / 4),
        ({"attacks": False, "bounds": "interval", "conditioning": False, "splitting": False}, LEAD / 7.5),
    ],
)
def test_options_shape_the_attack(net, options, minimum):
    result = milpverify.attack(net, X, minimize="linf", **options, **ONE)
    assert result.status == "optimal" and result.upper == pytest.approx(minimum, rel=2e-4)


@pytest.mark.parametrize("options", [{"target": 2}, {"target": 2, "input_range": (-1, 1)}, {"linf": 0.2}])
def test_no_attack_exists(net, options):
    result = milpverify.attack(net, X, minimize="l1", **options, **ONE)
    assert (result.status, result.witness, result.upper) == ("none", None, inf)
    assert result.record()["lower"] is None


def test_a_tie_on_the_edge_of_the_region_is_a_violation(net):
    result = milpverify.certify(net, X, linf=0.5, inputs=2, **ONE)
    assert (result.status, result.witness.tolist()) == ("violated", [0.5, -0.25, -0.25, 0])


def test_an_incomplete_attack_is_bounded(net):
    result = milpverify.attack(net, X, minimize="linf", method="pgd", **ONE)
    assert (result.status, result.lower) == ("bounded", 0) and result.reason
    assert result.upper >= LEAD / 7.5 - 1e-7


@pytest.mark.parametrize(
    ("region", "status"),
    [
        ({"linf": 0}, "holds"),
        ({"linf": 0.26}, "holds"),
        ({"linf": 0.27}, "violated"),
        ({"l1": 0.6}, "violated"),
        ({"l1": 0.6, "linf": 0.26}, "holds"),
        ({"l1": 0.49, "linf": 0.4}, "holds"),
        ({"l2": 0.43}, "holds"),
        ({"l2": 0.44}, "violated"),
        ({"l0": 1, "input_range": (-0.25, 0.5), "inputs": "0:2,3"}, "holds"),
        ({"l0": 2, "input_range": (-0.25, 0.5), "inputs": "0:2,3"}, "violated"),
        ({"linf": 0.27, "method": "deeppoly"}, "unknown"),
    ],
)
def test_certify(net, region, status):
    result = milpverify.certify(net, X, **region, **ONE)
    assert result.status == status
    assert (result.witness is not None) == (status == "violated")
    assert bool(result.reason) == (status == "unknown")


def test_a_data_set_gives_a_frame(net):
    data = np.stack([X, -X, X / 4, X])
    frame = milpverify.certify(net, data, [0, 1, 0, 1], linf=0.1)
    assert frame.status.tolist() == ["holds", "holds", "violated", "misclassified"]
    assert frame.predicted.tolist() == [0, 1, 0, 0] and frame.row.tolist() == [0, 1, 2, 3]
    assert scores(classifier(), frame.witness[2])[0] <= 0
    table = pd.DataFrame(data).assign(Label=[0, 1, 0, 1])
    picked = milpverify.certify(net, table, linf=0.1, rows=[3, 2], **ONE)
    assert list(zip(picked.row, picked.status, strict=True)) == [(2, "violated"), (3, "misclassified")]
    assert isinstance(milpverify.certify(net, data[:1], linf=0.1, **ONE), pd.DataFrame)


def test_a_model_is_taken_in_every_form(tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(classifier().SerializeToString())
    for model in (classifier(), path, str(path), path.read_bytes()):
        assert milpverify.certify(model, X.tolist(), 0, linf=0.1, **ONE).status == "holds"
    with pytest.raises(InputError, match="not a list"):
        milpverify.load([])


def test_a_regressor_needs_a_goal():
    regressor = mlp([[NORMAL, -NORMAL], [[1, -1]]])
    result = milpverify.attack(regressor, X, minimize="l1", goal="Y_0 >= 3", **ONE)
    assert (result.status, result.label, result.predicted) == ("optimal", None, None)
    assert result.upper == pytest.approx(0.25, rel=2e-4)
    with pytest.raises(InputError, match="such as goal='Y_0 <= 0.5'"):
        milpverify.attack(regressor, X, minimize="l1")


def test_a_sample_on_the_edge_of_the_range_is_valid_after_rounding(net):
    assert np.float32(0.1) > np.float64(0.1)
    assert milpverify.certify(net, [0.1, 0, 0.1, 0], linf=0.01, input_range=(0, 0.1), **ONE).status == "holds"


def test_a_misspelt_keyword_is_refused(net):
    with pytest.raises(TypeError, match="input_ranges"):
        milpverify.certify(net, X, linf=0.1, input_ranges=(0, 1))


def test_results_are_frozen_and_survive_json(net):
    result = milpverify.attack(net, X, minimize="l1", **ONE)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.status = "none"
    for copy in (result, pickle.loads(pickle.dumps(result))):
        with pytest.raises(ValueError, match="read-only"):
            copy.witness[0] = 1
    text = json.dumps(result.record(), allow_nan=False)
    assert Attack.from_record(json.loads(text)).record() == result.record()


@pytest.mark.parametrize("cost", [None, "linf"])
def test_a_stopped_search_keeps_its_bounds_and_claims_no_proof(net, cost):
    query, sample = make_query(net, cost, {"linf": 1}), Sample(0, X)
    result = to_result(query, sample, Outcome(lower=0.1, reason=Reason.TIMED_OUT), 1.0)
    assert isinstance(result, Attack if cost else Certificate)
    assert (result.status, result.reason) == ("bounded" if cost else "unknown", "time limit reached")
    if cost:
        assert (result.lower, result.record()["upper"]) == (0.1, None)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("0:2,4", [0, 1, 4]),
        (":2", [0, 1]),
        ("3:", [3, 4]),
        (2, [2]),
        (np.arange(5) > 2, [3, 4]),
        (range(2), [0, 1]),
        (slice(0, 5, 2), [0, 2, 4]),
    ],
)
def test_indices(value, expected):
    assert indices("rows", value, 5).tolist() == expected


def test_verify(net, box):
    assert milpverify.verify(net, box("(<= Y_0 1.0)"), **ONE).status == "unsat"
    verdict = milpverify.verify(net, box("(<= Y_0 1.1)"), **ONE)
    assert verdict.status == "sat" and np.abs(verdict.witness - X).max() <= 0.125
    assert verdict.outputs.tolist() == scores(classifier(), verdict.witness).tolist()
    assert verdict.outputs[0] <= 1.1


def test_verify_a_list(tmp_path, box):
    (tmp_path / "net.onnx").write_bytes(classifier().SerializeToString())
    names = [box(f"(<= Y_0 {limit})").name for limit in (1.0, 1.1)]
    (tmp_path / "list.csv").write_text("".join(f"net.onnx,{name},30\n" for name in names))
    for _ in range(2):
        frame = milpverify.verify(tmp_path / "list.csv", out=tmp_path / "out.csv", **ONE)
        assert (frame.status.tolist(), frame.vnnlib.tolist()) == (["unsat", "sat"], names)
    assert len(pd.read_csv(tmp_path / "out.csv")) == 2


@pytest.mark.parametrize("attacks", [True, False])
def test_every_case_counts_and_the_deadline_ends_an_endless_property(net, attacks):
    safe, unsafe = (Case(X - r, X + r, parse_goal("Y_0 <= 1", 3)) for r in (0.01, 0.5))
    assert decide_cases(net, [safe] * 20, Settings(attacks=attacks)).proved
    for place in (1, 20):
        assert decide_cases(net, [*[safe] * place, unsafe], Settings(attacks=attacks)).witness is not None
    outcome = decide_cases(net, iter(lambda: safe, None), Settings(deadline=time.monotonic() + 0.1))
    assert (outcome.proved, outcome.reason) == (False, Reason.TIMED_OUT)


def test_bounds_lie_within_each_relaxation(net, box):

    results = milpverify.bounds(net, box("(<= Y_0 0)", radius=0.5), **ONE)
    assert [result.status for result in results] == ["optimal"] * 3
    found = np.array([(result.lower, result.upper) for result in results])
    assert found == pytest.approx(np.array([(-1.75, 5.75), (0, 0), (-101.75, -94.25)]), rel=2e-4, abs=1e-6)
    for result in results:
        assert list(result.relaxations) == ["interval", "deeppoly", "crown"]
        assert all(a <= result.lower and result.upper <= b for a, b in result.relaxations.values())


@pytest.mark.parametrize(
    ("head", "outputs", "status"),
    [
        ("Sigmoid", 1, "optimal"),
        ("Softmax", 2, "optimal"),
        ("LogSoftmax", 2, "optimal"),
        ("Softmax", 3, "bounded"),
    ],
)
def test_bounds_speak_of_the_outputs_after_the_head(box, head, outputs, status):
    model = mlp([[NORMAL, -NORMAL], [[1, -1], [0.5, -0.5], [0, 0]][:outputs]], head=head)
    ends = np.sort([scores(model, X + sign * 0.125 * np.sign(NORMAL)) for sign in (-1, 1)], axis=0)
    for result in milpverify.bounds(model, box("(<= Y_0 0)", outputs=outputs), **ONE):
        low, high = ends[:, result.output]
        assert result.status == status and result.lower <= low + 1e-6 and high - 1e-6 <= result.upper
        if status == "optimal":
            assert (result.lower, result.upper) == pytest.approx((low, high), abs=5e-4)


def test_an_exported_property_has_the_same_answer(net, tmp_path):
    for radius, status in ((0.26, "unsat"), (0.27, "sat")):
        milpverify.export(net, X, linf=radius, out=tmp_path / "q.vnnlib")
        assert milpverify.verify(net, tmp_path / "q.vnnlib", **ONE).status == status


@pytest.fixture(scope="module")
def digits():
    return milpverify.load(EXAMPLES / "digits.onnx"), pd.read_csv(EXAMPLES / "digits.csv")


def test_the_minimal_rotation_is_where_certificates_end(digits):
    network, table = digits
    x = table.drop(columns="label").to_numpy()[3]
    result = milpverify.attack(network, x, minimize="rotation", **ONE)
    angle = result.parameters["rotate"]
    assert result.status == "optimal" and abs(angle) == pytest.approx(result.upper)
    assert (result.classes[0]["low"], result.classes[-1]["high"]) == (-180, 180)
    for share, status in ((0.999, "holds"), (1.001, "violated")):
        reach = share * result.upper
        assert milpverify.certify(network, x, rotate=(-reach, reach), **ONE).status == status
    boxed = milpverify.certify(network, x, rotate=(-0.9 * result.upper, 0.9 * result.upper), box=True, **ONE)
    assert boxed.status == "violated" and "no real deformation" in boxed.note


def test_a_sweep_reports_each_interval_and_resumes(digits, tmp_path):
    options = {"rotate": (0, 60), "sweep": 30, "out": tmp_path / "sweep.csv", **ONE}
    for _ in range(2):
        frame = milpverify.certify(*digits, **options)
        assert frame.interval.unique().tolist() == [(0, 30), (30, 60)]
        for interval, part in frame.groupby("interval"):
            alone = milpverify.certify(*digits, rotate=interval, **ONE).status
            assert part.status.tolist() == alone.tolist()
            assert set(part.robustness) == {(alone == "holds").sum() / (alone != "misclassified").sum()}
    assert len(pd.read_csv(tmp_path / "sweep.csv")) == len(frame)


def test_every_exported_name_exists():
    assert all(callable(getattr(milpverify, name)) for name in milpverify.__all__)
