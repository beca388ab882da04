"""The models in encodings/ are what the code writes today, and have the optima that their pages give.

`python -m tests.encodings.test_formulations` writes them afresh.
"""

from pathlib import Path

import numpy as np
import pytest

from milpverify.encodings.query import BoundedQuery
from milpverify.formats.export import model_text
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.regions import COSTS, Region
from tests.model_files import highs_reads, scip_reads

FOLDER = Path(__file__).parents[2] / "encodings"
OPTIMA = {
    "relu": -0.25,
    "max": 0.5,
    "linf": 0.5,
    "l1": 0.875,
    "l2": 0.7,
    "l0": 1,
    "count+l1": 1.875,
    "count+l2": 1.875,
    "count+l2sq": 1.765625,
}


def text_of(name):
    """The neurons' bounds are the exact ones, so that the files hold round numbers."""
    graph = Graph(2)
    if name == "relu":
        graph.affine([graph.relu(graph.affine([0], [[1, -1]], [0]))], [[-1]], [1.5])
        region, bounds = Region.box(np.array([0.0, 0]), np.array([2.0, 1])), [[-1, -0.5], [2, 1.5]]
    elif name == "max":
        graph.affine([graph.max(0, [[0, 1]])], [[1]], [0.5])
        region, bounds = Region.box(np.array([-1.0, 0]), np.array([2.0, 1])), [[-2, 0, 0.5], [2, 2, 2.5]]
    else:
        graph.affine([0], [[-3, -4]], [3.5])
        region, bounds = Region.around(np.zeros(2), -1, 1), [[-3.5], [10.5]]
    return model_text(
        BoundedQuery(lower(graph), region, *np.array(bounds), [np.array([0])]), COSTS.get(name), ".lp"
    )


def path_of(name):
    return FOLDER / f"{name.replace('+', '_')}.lp"


@pytest.mark.parametrize("name", ["relu", "max", *COSTS])
def test_each_formulation_is_current_and_solves(name):
    path = path_of(name)
    assert path.read_text() == text_of(name)
    assert f"The optimum is {OPTIMA[name]}" in " ".join(path.with_suffix(".md").read_text().split())
    assert scip_reads(path)[0] == pytest.approx(OPTIMA[name], rel=1e-5)
    if "l2" not in name:
        assert highs_reads(path) == pytest.approx(OPTIMA[name])


def test_the_folder_cannot_shadow_the_standard_library():
    assert not list(FOLDER.rglob("*.py"))


if __name__ == "__main__":
    for each in OPTIMA:
        path_of(each).write_text(text_of(each), newline="\n")
