"""One sample's query as a file for other tools."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from milpverify.api.answer import label_index
from milpverify.api.models import Model
from milpverify.api.options import Data, ExportOptions, given
from milpverify.api.samples import Labels, source_name
from milpverify.api.studies import plan
from milpverify.errors import InputError
from milpverify.formats.export import export_problem
from milpverify.regions import COSTS
from milpverify.witness.replay import make_problem
from milpverify.wording import python_words


@python_words
def export(model: Model, samples: Data, labels: Labels = None, **options: Unpack[ExportOptions]) -> None:
    """Write one sample's `certify` query, or with `minimize` its `attack`, to the file `out`.

    The file's name ends in .lp, .mps or .vnnlib.
    """
    if "out" not in options:
        raise TypeError("export() needs the keyword 'out'")
    out, cost = options["out"], options.get("minimize")
    study = plan(model, samples, labels, cost, given(options, ExportOptions))
    if len(study) > 1:
        source = source_name(samples)
        raise InputError(f"{source}: export takes one row, not {len(study)}; choose it with --rows")
    query, sample = study.job.query, study.sample(int(study.rows[0]))
    # The file numbers each layer's neurons as the model does.
    network, goal = replace(query.network, grouped=False), query.goal(label_index(query, sample))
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
