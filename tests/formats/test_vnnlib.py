import gzip
import itertools
import operator
import random
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from milpverify.errors import InputError
from milpverify.formats.vnnlib import (
    expansion,
    parse_goal,
    parse_property,
    read_property,
    reader,
    write_property,
)
from milpverify.properties import Case, Conjunction


def network(*shapes, outputs=2):
    """All that the reader asks of a network."""
    inputs = sum(int(np.prod(shape)) for shape in shapes)
    dtype = np.dtype(np.float32)
    sizes = {"inputs": inputs, "outputs": outputs, "tensors": [SimpleNamespace(size=outputs)]}
    return SimpleNamespace(name="net.onnx", input_shapes=shapes, dtype=dtype, **sizes)


NET = network((2,))
DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (<= -2 X_0 2))\n(assert (<= -2 X_1 2))\n"
HEADER = "(vnnlib-version <2.0>)\n"
HEADER += "(declare-network f (declare-input X float32 [1,2]) (declare-output Y Real [2]))\n"


def cases(text, net=NET):
    return list(parse_property(text, net).cases())


def met(found, x, y):
    x, y = np.array(x, float), np.array(y, float)
    inside = [case for case in found if (case.low <= x).all() and (x <= case.high).all()]
    return any(rows.met(x, y) for case in inside for rows in case.goal)


COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}
COMPARISONS["distinct"] = operator.ne


def random_term(rng, depth):
    """A term's text, and a function that evaluates it without the reader."""
    if depth == 0 or rng.random() < 0.5:
        if rng.random() < 0.4:
            value = rng.randint(-2, 2)
            return rng.choice([f"{value}", f"{value}.0", f"{value}0e-1"]), lambda point: value
        index = rng.randrange(4)
        return ["X_0", "X_1", "Y_0", "Y_1"][index], lambda point: point[index]
    (a, f), (b, g) = random_term(rng, depth - 1), random_term(rng, depth - 1)
    return rng.choice(
        [
            (f"(+ {a} {b})", lambda point: f(point) + g(point)),
            (f"(- {a} {b} 1)", lambda point: f(point) - g(point) - 1),
            (f"(- {a})", lambda point: -f(point)),
            (f"(* (- 2) {a})", lambda point: -2 * f(point)),
            (f"(* {a} 3 (+ 0.25 0.25))", lambda point: f(point) * 1.5),
            (f"(/ {a} 2)", lambda point: f(point) / 2),
        ]
    )


def random_condition(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        name = rng.choice([*COMPARISONS, "<=", ">="])
        (a, f), (b, g) = random_term(rng, 2), random_term(rng, 1)
        return f"({name} {a} {b})", lambda point: COMPARISONS[name](f(point), g(point))
    texts, tests = zip(*(random_condition(rng, depth - 1) for _ in range(rng.randint(2, 3))), strict=True)
    return rng.choice(
        [
            (f"(and {' '.join(texts)})", lambda point: all(test(point) for test in tests)),
            (f"(or {' '.join(texts)})", lambda point: any(test(point) for test in tests)),
            (f"(or false {texts[0]} (not true))", tests[0]),
            (f"(not {texts[0]})", lambda point: not tests[0](point)),
            (f"(=> {texts[0]} {texts[1]})", lambda point: not tests[0](point) or tests[1](point)),
        ]
    )


def test_cases_mean_what_random_formulas_say():
    rng, answers = random.Random(0), set()
    for _ in range(200):
        (first, f), (second, g) = random_condition(rng, 3), random_condition(rng, 2)
        text = f"{DECLARED}{BOX}(assert {first})(assert {second})"
        found, inputs = cases(text), list(parse_property(text, NET).input_cases())
        for _ in range(25):
            point = [rng.randint(-2, 2) for _ in range(4)]  # integers, so that ties are common
            truth = f(point) and g(point)
            assert met(found, point[:2], point[2:]) == truth, (text, point)
            assert not truth or met(inputs, point[:2], [np.pi, np.e])
            answers.add(truth)
    assert answers == {True, False}


def test_disjuncts_are_grouped_by_box_and_empty_boxes_dropped():
    found = cases(
        "(assert (<= 0 X_1 1)) (assert (or (<= Y_0 0) (<= Y_1 0)))"
        "(assert (or (<= 0 X_0 1) (<= 5 X_0 4) (and (< X_0 7) (>= X_0 7)) (<= 2 X_0 3)))"
    )
    assert [(case.low[0], case.high[0], len(case.goal)) for case in found] == [(0, 1, 2), (2, 3, 2)]
    assert cases(BOX + "(assert (>= X_0 3))") == []


def test_the_input_set_ignores_the_outputs():
    text = BOX + "(assert (<= (+ X_0 X_1) 1)) (assert (or (<= Y_0 0) (<= Y_1 X_0))) (assert (< Y_0 0 Y_0))"
    (case,) = parse_property(text, NET).input_cases()
    (rows,) = case.goal
    assert rows.inputs.tolist() == [[1, 1]] and rows.offset.tolist() == [-1] and not rows.outputs.any()


@pytest.mark.parametrize("inputs", [2, 500])
def test_strict_input_bounds_exclude_their_ends(inputs):
    found = cases("".join(f"(assert (< 0 X_{i} 1))" for i in range(inputs)), network((inputs,)))
    for end, expected in [(0, False), (1, False), (1e-300, True), (np.nextafter(1, 0), True)]:
        assert met(found, [0.5] * (inputs - 1) + [end], [0, 0]) == expected


def test_constants_are_exact_until_they_are_rounded_once():
    (case,) = cases("(assert (<= (+ 0.1 0.2) X_0 0.3)) (assert (= (* 3 X_1) (- (+ 1e30 1) 1e30)))")
    assert case.low.tolist() == case.high.tolist() == [0.3, float(Fraction(1, 3))]
    tiny = cases(BOX + "(assert (<= (+ (* 1e-400 Y_0) (* 2e-400 Y_1)) 3e-400))")
    assert met(tiny, [0, 0], [0.99, 1]) and not met(tiny, [0, 0], [1.01, 1])


def test_linear_rows_can_bound_the_inputs():
    (case,) = cases("(assert (>= X_0 0)) (assert (>= X_1 1)) (assert (<= (+ X_0 (* 2 X_1)) 4))")
    assert (case.high >= [2, 2]).all() and case.high == pytest.approx([2, 2])
    (case,) = cases("(assert (<= 1 X_0 2)) (assert (= X_1 (- X_0)))")
    assert (case.low[1], case.high[1]) == pytest.approx((-2, -1))


def test_version_two_means_the_same_as_version_one():
    net = network((2, 2), (), outputs=1)
    text = """(vnnlib-version <2.0>)
    (declare-network f (declare-input A float32 [1, 2, 2]) (declare-input w real [9] initialized)
        (declare-input b real []) (declare-output out float32 [1]))
    (assert (and (== A[0,0,0] 0) (== A [0, 0, 1] 1) (== A[0,1,0] 2) (== A[0,1,1] 3) (<= 4 b) (<= b 5)))
    (assert (!= out[0] b))"""
    found = cases(text, net)
    assert found[0].low.tolist() == [0, 1, 2, 3, 4]
    assert [met(found, [0, 1, 2, 3, 4], [y]) for y in (3, 4, 5)] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DECLARED + "(assert (<= X_0 1)\n(assert (<= X_1 1))", r"line 5: this '\(' is never closed"),
        (DECLARED + "(assert (<= X_0 1)))", r"line 5: unexpected '\)'"),
        (DECLARED + "(assert (or\n(<= X_0 1)\n(<= Z_0 1)))", "line 7: 'Z_0' is neither"),
        (DECLARED + "(assert (<= X_0 nan))", "line 5: 'nan'"),
        (DECLARED + "(assert (<= X_0 1e999))", "line 5: .*range of float64"),
        (DECLARED + "(assert (<= (* X_0 Y_0) 1))", "line 5: .*not linear"),
        (DECLARED + "(assert (<= (/ X_0 (- 1 1)) 1))", "line 5: division by zero"),
        (DECLARED + "(assert (<= X_0))", "line 5: '<=' takes at least 2"),
        (DECLARED + "(assert (<= X_0 (* " + "1e999 " * 999 + ")))", "line 5: .*bits"),
        (DECLARED + "(declare-const X_2 Real)", "line 5: there is no X_2: the network has 2 inputs"),
        ("(declare-const X_0 Int)", "line 1: .*only Real"),
        (DECLARED, "no assertion"),
        ("(assert (<= 0 X_0 1)) (assert (>= X_1 0))", "X_1 has no upper bound"),
        ("(assert (<= 0 X_1 1))", "X_0 has no bounds"),
        ("(assert (<= 0 X_0 1)) (assert (or (<= 0 X_1 1) (<= X_1 -1)))", "X_1 has no lower bound"),
        (HEADER + "(assert (<= 0 X[0,0] 1))", r"X\[0,1\] has no bounds"),
        (HEADER + "(assert (<= X[0,2] 1))", "line 3: .*does not fit"),
        (HEADER + "(assert (<= X[1] 1))", "line 3: .*does not fit"),
        (HEADER + HEADER, "line 4: .*only one network"),
        (HEADER.replace("[1,2]", "[3]"), r"line 2: 'X' has the shape \[3\]"),
        (HEADER.replace("float32", "float16"), "computes in float32"),
        (
            HEADER.replace("(declare-output", '(declare-hidden H real [1] "h") (declare-output'),
            "declare-hidden",
        ),
        (HEADER.replace("<2.0>", "<3.0>"), "line 1: version"),
        ("(" * 100_001, "nest over"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=f"^property: .*{message}"):
        cases(text)


def test_files_may_be_gzipped_and_come_from_windows(tmp_path, monkeypatch):
    content = (
        ("\ufeff; naïve\n(set-logic QF_LRA)" + DECLARED + BOX + "(check-sat)").replace("\n", "\r\n").encode()
    )
    (tmp_path / "p.vnnlib.gz").write_bytes(gzip.compress(content))
    (case,) = read_property(tmp_path / "p.vnnlib.gz", NET).cases()
    assert case.high.tolist() == [2, 2]
    (tmp_path / "cut.vnnlib.gz").write_bytes(gzip.compress(content)[:-20])
    monkeypatch.setattr(reader, "MAX_BYTES", 1 << 20)
    (tmp_path / "bomb.vnnlib.gz").write_bytes(gzip.compress(b" " * (2 << 20)))
    for name, cause in [("cut", "cannot read"), ("absent", "No such file"), ("bomb", "over 1 MB")]:
        with pytest.raises(InputError, match=f"{name}.vnnlib.gz: .*{cause}"):
            read_property(tmp_path / f"{name}.vnnlib.gz", NET)


def test_ten_thousand_levels_are_read():
    depth = 10_000
    term = "(- 1 " * depth + "Y_0" + ")" * depth
    nested = "(and (<= Y_1 1) (or (>= Y_1 2) " * (depth // 2) + f"(<= {term} 0)" + ")" * depth
    found = cases(f"{BOX}(assert {nested})")
    assert [met(found, [0, 0], y) for y in ([0, 1], [0.5, 1], [0, 2])] == [True, False, False]


def test_a_billion_disjuncts_collapse_where_they_can():
    found = cases(BOX + "".join(f"(assert (or (<= Y_0 {i}) (>= Y_1 {-i})))" for i in range(30)))
    assert [met(found, [0, 0], y) for y in ([0, -99], [99, 0], [0.5, -0.5])] == [True, True, False]


@pytest.mark.parametrize("last", ["", "(assert (or (< Y_0 0 Y_0) (< Y_1 0 Y_1)))"])
def test_a_billion_distinct_disjuncts_are_refused_at_once(last, monkeypatch):
    monkeypatch.setattr(expansion, "MAX_STEPS", 100_000)
    text = BOX + "".join(f"(assert (or (<= Y_{i} 0) (>= Y_{i} 1)))" for i in range(2, 32)) + last
    lazy = parse_property(text, network((2,), outputs=32)).cases()
    with pytest.raises(InputError, match="multiply out past the limit"):
        next(lazy)


def test_many_disjuncts_come_in_batches():
    text = BOX + "".join(f"(assert (or (<= Y_{i} 0) (>= Y_{i} 1)))" for i in range(11))
    assert [len(case.goal) for case in cases(text, network((2,), outputs=11))] == [1024, 1024]


def test_mutated_files_give_cases_or_one_line():
    rng = random.Random(1)
    pieces = [
        *'()[];"\n,-.',
        " ",
        "or",
        "and",
        "not",
        "()",
        "1e999",
        "1e-999",
        "X_9",
        "Y",
        "assert",
        "*",
        "/",
        "0",
    ]
    pieces += ["é", "٣", "[0]", "[]", "9" * 5000, "(declare-fun X_0 () Real)", "(=> true)", "<2.0>", "[0 1]"]
    second = HEADER + "(assert (and (<= 0 X[0,0] 1) (== X[0,1] (* 2 X[0,0])) (or (< Y[0] Y[1]) (!= Y[0] 1))))"
    outcomes = set()
    for _ in range(3000):
        text = second if rng.random() < 0.4 else f"{DECLARED}{BOX}(assert {random_condition(rng, 2)[0]})"
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 1, 1, 5]) :]
        try:
            assert all(np.isfinite([case.low, case.high]).all() for case in cases(text))
            outcomes.add("read")
        except InputError as error:
            assert "\n" not in str(error) and len(str(error)) < 250
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("texts", "truth"),
    [
        (["Y_1 <= 0.5"], lambda a, b: b <= 0.5),
        (["y0 - 2*Y[1] > -1", "Y_1≥0"], lambda a, b: a - 2 * b > -1 and b >= 0),
        (["-1 < 2 Y_0 <= 1e0"], lambda a, b: -1 < 2 * a <= 1),
        (["(Y_0 + Y_1)/2 = 0 or not Y_0 < 1"], lambda a, b: a + b == 0 or a >= 1),
        (["(or (<= Y_0 Y_1) (> Y_0 0.5))"], lambda a, b: a <= b or a > 0.5),
    ],
)
def test_goals(texts, truth):
    goal = parse_goal(texts, 2)
    for y in itertools.product([-1, -0.5, 0, 0.5, 1], repeat=2):
        assert any(rows.met(np.zeros(3), np.array(y)) for rows in goal) == truth(*y)


@pytest.mark.parametrize(
    "text",
    ["", "Y_2 <= 0", "Y_0", "Y_0 <=", "X_0 <= 1", "Y_0*Y_1 < 1", "Y_0**2 < 1", "f(Y_0) < 1", "1 < Y_0 < 0"],
)
def test_bad_goals(text):
    with pytest.raises(InputError, match="^--goal"):
        parse_goal([text], 2)


def test_written_properties_read_back(tmp_path):
    rng = np.random.default_rng(0)
    for count in [0, 1, 1, 2, 3] * 4:
        goal = tuple(
            Conjunction(
                rng.integers(-1, 3, (2, 2)) / 2, rng.integers(-1, 2, 2) / 2, rng.random(2) < 0.5, inputs
            )
            for inputs in [None, np.eye(2), None][:count]
        )
        case = Case(np.array([-1, -1e-7 / 3]), np.array([1e20, 1.0]), goal)
        write_property(tmp_path / "p.vnnlib", case, 2)
        found = list(read_property(tmp_path / "p.vnnlib", NET).cases())
        assert all(each.low[1] == case.low[1] for each in found)
        for point in itertools.product([-1, 0, 1], repeat=4):
            assert met(found, point[:2], point[2:]) == met([case], point[:2], point[2:])
