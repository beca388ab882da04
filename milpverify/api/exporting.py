"""One sample's query as a file for other tools."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from milpverify.api.answer import label_index
from milpverify.api.options import FilePath
from milpverify.api.samples import Data, Labels, source_name
from milpverify.api.studies import plan
from milpverify.errors import InputError
from milpverify.formats.export import export_problem
from milpverify.network.model import Network
from milpverify.regions import COSTS
from milpverify.witness.replay import make_problem


def export_query(
    network: Network, data: Data, labels: Labels, cost: str | None, out: FilePath, options: Mapping[str, Any]
) -> None:
    study = plan(network, data, labels, cost, options)
    if len(study) > 1:
        raise InputError(
            f"{source_name(data)}: export takes one row, not {len(study)}; choose it with --rows"
        )
    query, sample = study.job.query, study.sample(int(study.rows[0]))
    goal = query.goal(label_index(query, sample))
    if not query.parametric:
        problem = make_problem(network, query.region(sample.x), goal)
    elif Path(out).suffix.lower() == ".vnnlib":
        raise InputError(f"{out}: VNN-LIB can state only a deformation's box: add --box")
    else:
        from milpverify.search.deformed import linear_problem

        problem = linear_problem(network, query.deformed(sample.x), goal, cost)
        # The problem's inputs are the parameters, and the cost is their distance from the identity.
        cost = cost and ("l2" if cost == "translation" else "linf")
    export_problem(out, network, problem, goal, COSTS[cost] if cost else None)
