"""Small instances of the kinds that verifiers are known to get wrong."""

import csv

import pytest

from milpverify import InputError, verify


@pytest.mark.parametrize("attacks", [True, False])
def test_every_case_has_its_known_answer(attacks, cases):
    with (cases / "expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    found = {}
    for row in rows:
        files = cases / row["onnx"], cases / row["vnnlib"]
        try:
            found[row["vnnlib"]] = verify(*files, attacks=attacks, workers=1, timeout=30).status
        except InputError as error:
            found[row["vnnlib"]] = "error"
            assert row["about"].split()[0] in str(error)
    assert rows and found == {row["vnnlib"]: row["expected"] for row in rows}
