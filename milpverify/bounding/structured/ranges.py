"""Bounds on every neuron and output of a structured circuit, with no goal in view."""

import numpy as np

from milpverify import tuning
from milpverify.bounding.propagate import neuron_bounds
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.structured.enclosure import Enclosure, unit_costs
from milpverify.bounding.structured.layers import tighten_layers
from milpverify.bounding.structured.remainder import choose, remainder
from milpverify.network.structured import StructuredCircuit
from milpverify.regions import Region


@np.errstate(all="ignore")
def structured_bounds(circuit: StructuredCircuit, region: Region, method: str, deadline: float) -> Bounds:
    """As `neuron_bounds`. Methods beyond DeepPoly gain nothing where too much is undecided to write out."""
    enclosure = Enclosure(circuit, region)
    known, last = enclosure.known, enclosure.last_layer
    has_time = (
        method != "interval"
        and enclosure.can_substitute
        and all(tighten_layers(enclosure, np.ones(len(known.low), bool), deadline))
        and enclosure.tighten(last, np.ones(circuit.outputs, bool), deadline)
    )
    if not has_time:
        enclosure.narrow_all()
    if has_time and method != "deeppoly":
        outputs = np.arange(len(known.low))[enclosure.variables(last)]
        costs = unit_costs(outputs, 1.0, len(known.low))
        choice = choose(enclosure, enclosure.needed_by(costs))
        if choice.weights + enclosure.reach[outputs].sum() <= tuning.REMAINDER_WEIGHTS:
            rest, _ = remainder(enclosure, choice.kept, costs, np.zeros(len(outputs)))
            own = np.r_[np.flatnonzero(choice.kept), outputs]
            start = Bounds(known.low[own], known.high[own])
            known.low[own], known.high[own] = neuron_bounds(rest, region, method, deadline, start)
    return Bounds(known.low[circuit.inputs :], known.high[circuit.inputs :])
