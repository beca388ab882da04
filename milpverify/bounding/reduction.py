"""The smaller circuit that remains once neurons are decided. Kernels take time in proportion to it."""

from math import inf

import numpy as np

from milpverify import tuning
from milpverify.activations import Kind
from milpverify.arrays import Bools, Ints
from milpverify.bounding import sweeps
from milpverify.bounding.program import Rows, pack
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.workspace import workspace
from milpverify.jit import kernel

# A plan keeps the stable neurons of no layer, of the first, of all, or of those where rows have grown long.
NO_LAYER, FIRST_LAYER, ALL_LAYERS, LONG_LAYERS = range(4)


def reduce(
    source: Relaxation, bounds: Bounds, pinned: Bools, rescale: bool = False, flatten: bool = False
) -> Relaxation:
    """Only the pinned neurons, an output among them, and the unstable ones that they depend on.

    Neurons and inputs that are zero go. Stable neurons are substituted into the rows that read them where
    that saves work, or with `flatten` all of them unless that costs far more. With `rescale`, powers of two
    bring each neuron's range near 1, which rounds nothing.
    """
    program, inputs, (low, high) = source.program, source.inputs, bounds
    needed, zero = pinned.copy(), source.kinds.zero(high)
    zero[:inputs] = (low[:inputs] == 0) & (high[:inputs] == 0)
    needed[:inputs] = ~zero[:inputs]
    needed[0] |= not needed[:inputs].any()  # A program has at least one input.
    zero[0] &= not needed[0]
    unstable, worth = source.kinds.unstable(low, high), float(tuning.FLAT_WORTH if flatten else 1)
    keep, used, entries = _plan(
        source.rows, program.layers, needed, unstable, zero, tuning.NEURON_COST, worth
    )
    origin, index = np.flatnonzero(keep), np.where(keep, np.cumsum(keep) - 1, -1)
    first = int(keep[:inputs].sum())

    rows = Rows(np.zeros(len(origin) + 1, int), np.empty(entries, int), np.empty(entries))
    column_of = np.where(zero, -1, index)
    if len(origin) == np.count_nonzero(used):
        bias, error = program.bias[origin], program.error[origin]
        _copy_rows(source.rows, origin, column_of, rows)
    else:
        substituted, (_, allowance) = (~keep & ~zero).astype(float), source.intervals_and_allowance(bounds)
        source.batch(Bounds(substituted, substituted), allowance).multiplier[: source.size] = 0
        gates = program._replace(kinds=np.full(source.size, Kind.RELU, program.kinds.dtype))
        bias, error = np.zeros(len(origin)), np.zeros(len(origin))
        written = rows._replace(starts=rows.starts[first:]), bias[first:], error[first:]
        if not sweeps.absorb(gates, workspace(source.size), origin[first:], column_of, *written):
            raise FloatingPointError  # Only a NaN makes more entries than were planned.
    rows = Rows(rows.starts, rows.columns[: rows.starts[-1]], rows.weights[: rows.starts[-1]])

    rivals = np.where(program.rivals[origin] < 0, -1, index[program.rivals[origin]])
    rivals[(rivals < 0).any(axis=1)] = -1
    scale = np.ones(len(origin))
    if rescale:
        width = np.maximum((high - low)[origin], 1e-6 * np.maximum(-low, high)[origin])
        scale[first:] = np.ldexp(1.0, np.clip(np.frexp(width[first:])[1], -300, 300))
        rows.weights[:] *= scale[rows.columns] / np.repeat(scale, np.diff(rows.starts))
        rivals[(scale[rivals] != scale[:, None]).any(axis=1)] = -1
    layers, kinds = np.unique(np.searchsorted(origin, program.layers)), source.kinds[origin]
    packed = pack(rows, layers, kinds.codes, rivals, bias / scale, error / scale)
    return Relaxation(packed, rows, kinds, origin, scale)


@kernel
def _copy_rows(source: Rows, kept: Ints, column_of: Ints, rows: Rows) -> None:
    """Where nothing is substituted, each row only loses the variables that have no column."""
    count = 0
    for row, v in enumerate(kept):
        for k in range(source.starts[v], source.starts[v + 1]):
            if column_of[source.columns[k]] >= 0:
                rows.columns[count], rows.weights[count] = column_of[source.columns[k]], source.weights[k]
                count += 1
        rows.starts[row + 1] = count


@kernel
def _plan(
    rows: Rows, layers: Ints, needed: Bools, unstable: Bools, zero: Bools, neuron_cost: int, flat_worth: float
) -> tuple[Bools, Bools, int]:
    """Which variables the cheapest plan keeps, which are used at all, and a bound on the weights that remain.

    A plan's work is its weights plus `neuron_cost` for each variable, and that of NO_LAYER is divided by
    `flat_worth`. LONG_LAYERS keeps a deep circuit's weights linear in its depth.
    """
    size = len(needed)
    used = needed.copy()
    for v in range(size - 1, -1, -1):
        if used[v]:
            for k in range(rows.starts[v], rows.starts[v + 1]):
                used[rows.columns[k]] |= not zero[rows.columns[k]]
    best, best_work, best_entries = used, inf, 0
    for plan in range(LONG_LAYERS + 1):
        # A value is written in `length` kept variables at most, and in none before the `earliest`.
        keep, length, earliest = np.zeros(size, np.bool_), np.zeros(size, np.int64), np.zeros(size, np.int64)
        entries = kept = 0
        for layer in range(len(layers) - 1):
            width = longest = 0
            for v in range(layers[layer], layers[layer + 1]):
                earliest[v] = kept
                for k in range(rows.starts[v], rows.starts[v + 1] if used[v] else 0):
                    if length[rows.columns[k]]:
                        length[v] += length[rows.columns[k]]
                        earliest[v] = min(earliest[v], earliest[rows.columns[k]])
                length[v] = min(length[v], kept - earliest[v])
                width, longest = width + used[v], max(longest, length[v])
            # Rows that grow by one at a time have cost as much as a whole layer by this length.
            is_long = longest > width + (2 * width * (width + neuron_cost)) ** 0.5
            whole = layer == 0 or plan == ALL_LAYERS
            whole |= (plan == FIRST_LAYER and layer == 1) or (plan == LONG_LAYERS and is_long)
            for v in range(layers[layer], layers[layer + 1]):
                keep[v] = used[v] and (needed[v] or unstable[v] or whole)
                if keep[v]:
                    entries += length[v]
                    length[v], earliest[v] = 1, kept
                    kept += 1
                if zero[v]:
                    length[v] = 0
        work = (entries + neuron_cost * kept) / (flat_worth if plan == NO_LAYER else 1)
        if work < best_work:
            best, best_work, best_entries = keep, work, entries
    return best, used, best_entries
