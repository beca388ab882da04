"""A cut over all the ReLUs of a chain whose layers nearly preserve distances.

Write a ReLU as y = z + e with y * e = 0, and let y', z', e' be the same at a reference input x'. Then

    (z - z')^2  >=  (y - y')^2 + 2 * (y * e' + y' * e),

so each neuron that leaves the reference's phase uses up some of the distance between the two inputs.
With s_k the product of the spectral norms up to layer k, the layers telescope to

    sum over k of  2 * (y_k @ e'_k + y'_k @ e_k) / s_k^2  <=  ||x - x'||^2.

The left side is linear, and over a box the right side is below its chord. Triangles alone would let
every neuron switch at once.
"""

from typing import NamedTuple

import numpy as np

from milpverify import allowances, tuning
from milpverify.arrays import Floats
from milpverify.bounding.relaxation import Bounds
from milpverify.network.circuit import Circuit
from milpverify.regions import Region


class Cuts(NamedTuple):
    """least <= rows @ values + bias <= 0 throughout the region."""

    rows: Floats
    bias: Floats
    least: Floats


def energy_cuts(circuit: Circuit, region: Region, bounds: Bounds, references: Floats) -> Cuts | None:
    """One cut for each reference, or None if the circuit does not suit them."""
    inputs, hidden, layers = circuit.inputs, circuit.size - circuit.outputs, circuit.layers[:-1]
    starts = np.r_[0, inputs + circuit.starts]
    if not all(starts[k] <= layer.reads.start < layer.reads.stop for k, layer in enumerate(layers)):
        return None
    rounding = allowances.bound_rounding(inputs + circuit.size)
    gains = [layer.spectral_norm * (1 + rounding) for layer in layers]
    shares = np.repeat(np.cumprod(gains) ** -2.0, np.diff(circuit.starts[:-1]))
    low, high = (side[inputs : inputs + hidden] for side in bounds)
    is_finite = np.isfinite(shares).all() and np.isfinite(high - low).all()
    if not (is_finite and np.median(shares) >= tuning.ENERGY_WEIGHT):
        return None
    weights, bias = circuit.weights[:hidden, : inputs + hidden], circuit.bias[:hidden]
    z = circuit.preactivations(references)[:, :hidden]
    y = np.maximum(z, circuit.floor[:hidden])
    factor = 2 * shares * (circuit.kinds.rectified[:hidden] & (low < 0) & (high > 0))
    below, above = region.low - references, region.high - references
    # The left side, with e = y - z, less the chord of (x - x')^2 over the box.
    rows = np.hstack([-(below + above), factor * (2 * y - z)]) - (factor * y) @ weights
    offset = ((below + above) * references + below * above).sum(axis=1) - (factor * y) @ bias

    # Rounding moves the reference off the network by `drift` in all, and the row's own terms err by `own`.
    box = np.maximum(abs(region.low), abs(region.high)) + abs(references).max(axis=0)
    size = abs(weights) @ np.r_[box, np.maximum(-low, high) + abs(z).max(axis=0)] + abs(bias)
    drift = rounding * (np.sqrt(shares) @ size)
    own = rounding * (8 * box @ box + 4 * factor @ size**2)
    allowance = 2 * np.linalg.norm(box) * drift + 3 * drift**2 + own
    # The left side is not negative, and the chord is at most the squared distance to the farthest corner.
    least = -2 * (np.maximum(below**2, above**2).sum(axis=1) + allowance)
    return Cuts(rows, offset - allowance, least)
