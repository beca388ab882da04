"""Each option is declared once, and each caller reads about it in their own words."""

import logging

import pytest

import milpverify
from milpverify import InputError
from milpverify.api.jobs import make_settings
from milpverify.api.options import QueryOptions, declared
from milpverify.api.studies import plan
from milpverify.problem import Settings
from milpverify.wording import python_words
from tests.tiny import X, classifier, run_line
from tests.toy_jobs import ROOT

DIGITS = ROOT / "examples" / "digits.onnx", ROOT / "examples" / "digits.csv"


def test_the_declared_defaults_are_those_of_the_search():
    assert make_settings("attack", {}) == Settings()


def test_a_stored_run_tells_apart_every_option_of_the_query():
    network = milpverify.load(DIGITS[0])
    others = {
        "output": network.tensors[0].name,
        "bend": (1, 0.1),
        "input_range": (-9, 9),
        "inputs": "0:9",
        "weights": 2,
        "target": 1,
        "goal": "Y_0 <= 0",
        **dict.fromkeys(("linf", "l1", "l2", "l0", "margin"), 9),
        **dict.fromkeys(("rotate", "translate_x", "translate_y", "shear", "perspective"), (0, 0.01)),
        **dict.fromkeys(("scale", "stretch"), (1, 1.01)),
    }
    assert declared(QueryOptions).keys() - others.keys() == {"rows", "box", "layout"}

    def described(**options):
        asked = {"rotate": (0, 1), "box": True, "rows": 0} | options
        return plan(network, DIGITS[1], None, None, asked).describe().query

    usual = described()
    assert [name for name, value in others.items() if described(**{name: value}) == usual] == []
    assert (usual["box"], usual["layout"]) == (True, "xxyy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "certify needs a region: linf=R, l1=R, l2=R, l0=K or a deformation"),
        ({"l0": 1}, "l0= needs a finite input_range=(LOW, HIGH), to bound"),
        (
            {"linf": 1, "box": True},
            "box=True encloses a deformation, but none is given: add one such as rotate=(-3, 3)",
        ),
        ({"linf": 1, "input_range": (1, -1)}, "input_range=(1, -1) is empty"),
        ({"linf": 1, "rows": "0:4"}, "rows='0:4' is out of range"),
        ({"linf": 1, "method": "pgd"}, "method='pgd' is no method of certify"),
        ({"linf": 1, "solver": "abacus"}, "solver: 'abacus' is not installed"),
        ({"linf": 1, "bounds": "best"}, "bounds= must be one of"),
        *(({"linf": 1, "workers": count}, "workers= takes whole numbers") for count in (0, -1, 1.5)),
        ({"linf": 1, "target": "a --box b"}, "has no class 'a --box b'"),
        ({"linf": 1, "goal": "Y_0 --linf 2"}, "goal='Y_0 --linf 2'"),
        ({"linf": 1, "weights": "my --rotate -3:3 file.csv"}, "my --rotate -3:3 file.csv: "),
    ],
)
def test_python_callers_read_keywords_and_their_own_text(options, message):
    with pytest.raises(InputError) as raised:
        milpverify.certify(classifier(), X, **options)
    assert message in str(raised.value)


def test_an_error_from_a_worker_is_reworded_too():
    with pytest.raises(InputError, match="^method='crown' takes only .*: add box=True$"):
        milpverify.certify(*DIGITS, rotate=(-3, 3), method="crown", rows=0, workers=1)


def test_the_name_of_a_listed_file_stays_as_it_is(tmp_path):
    (tmp_path / "a --box b.onnx").write_text("no model")
    (tmp_path / "p.vnnlib").touch()
    (tmp_path / "list.csv").write_text("a --box b.onnx,p.vnnlib,1\n")
    with pytest.raises(InputError, match="a --box b.onnx: "):
        milpverify.verify(tmp_path / "list.csv")


def test_the_command_line_keeps_its_words_when_it_calls_a_public_function(capsys):
    ran = run_line(f"export {DIGITS[0]} {DIGITS[1]} --linf 1 --out q.lp", capsys)
    assert ran.err.endswith("choose it with --rows\n")


def test_notes_are_reworded_only_within_a_call_from_python(caplog):
    def note(address):
        logging.getLogger("milpverify").warning("--scheduler %s: waiting", address)

    python_words(note)("tcp://head:1")
    note("tcp://head:1")
    assert caplog.messages == ["scheduler='tcp://head:1': waiting", "--scheduler tcp://head:1: waiting"]
