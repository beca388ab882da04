"""The programs of a polish."""

from math import inf

import numpy as np
import pytest

from milpverify import tuning
from milpverify.attacks.pattern import unit_rows
from milpverify.attacks.programs import program_for


@pytest.mark.parametrize("norm", [None, "l1", "linf"])
def test_a_linear_program_gives_up_after_its_pivots_even_with_no_deadline(norm, monkeypatch):
    random, ends = np.random.default_rng(0), np.ones(60)
    matrix = random.normal(size=(40, 60))
    rows = unit_rows(matrix, matrix @ random.uniform(-0.5, 0.5, 60))
    assert program_for(norm, rows, -ends, ends, 0.0).solve(inf) is not None
    monkeypatch.setattr(tuning, "POLISH_PIVOTS", 1)
    assert program_for(norm, rows, -ends, ends, 0.0).solve(inf) is None
