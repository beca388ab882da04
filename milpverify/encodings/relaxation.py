"""The linear program of a cell: every unstable ReLU relaxed to its triangle."""

from math import inf

import numpy as np

from milpverify.arrays import Floats
from milpverify.bounding.relaxation import Relaxation
from milpverify.solvers.model import Model

WIDEN = 1 + 1e-14  # covers the rounding of a row's own coefficients


def encode_cell(
    relaxation: Relaxation, low: Floats, high: Floats, radii: Floats, binaries: bool = False
) -> Model:
    """Minimise the largest margin t, so that a proved bound above 0 empties the cell.

        z = weights @ values + bias,   low <= z <= high,   margin <= t
        y >= z,   y >= 0,   y * (high - low) <= high * (z - low)     for an unstable ReLU
        y <= high * on,   y <= z - low * (1 - on)                    with `binaries`
        sum |d| <= l1,   sum (d+ / high + d- / -low) <= l0           for the balls

    The first variables are the inputs. The L2 ball is left to the caller, to be cut in.
    """
    program, size = relaxation.program, relaxation.size
    inputs, margins = program.inputs, np.arange(size - program.outputs, size)
    model = Model()
    # The margins have room above 0, or there would be no optimum to read the duals from.
    top = high.copy()
    top[margins] = 1e3 * (1 + np.abs(low[margins]))
    z = model.add_variables(size, low, top)
    unstable = np.flatnonzero(relaxation.unstable(low, high))
    value = z.copy()
    value[unstable] = y = model.add_variables(len(unstable), 0.0, high[unstable])
    bias, error = program.bias[inputs:], program.error[inputs:] + (WIDEN - 1) * np.abs(program.bias[inputs:])
    model.add_rows([(value, relaxation.matrix(high)), (z[inputs:], -1.0)], -bias - error, -bias + error)
    if len(unstable):
        below, above = low[unstable], high[unstable]
        model.add_rows([(y, 1.0), (z[unstable], -1.0)], low=0.0)
        model.add_rows(
            [(y, above - below), (z[unstable], -above)],
            high=-above * below + (WIDEN - 1) * above * (above - below),
        )
    if len(unstable) and binaries:
        on = model.add_binaries(len(unstable))
        model.add_rows([(y, 1.0), (on, -above)], high=0.0)
        model.add_rows([(y, 1.0), (z[unstable], -1.0), (on, -below)], high=-below)
    worst = model.add_variables(1, low[margins].min(), top[margins].max(), cost=1.0)
    model.add_rows([(z[margins], 1.0), (worst, -1.0)], high=0.0)
    if min(radii[:2]) < inf:
        rise, fall = np.maximum(high[:inputs], 0), np.maximum(-low[:inputs], 0)
        up, down = model.add_variables(inputs, 0.0, rise), model.add_variables(inputs, 0.0, fall)
        model.add_rows([(z[:inputs], 1.0), (up, -1.0), (down, 1.0)], 0.0, 0.0)
        steps = np.r_[up, down]
        if radii[1] < inf:
            model.add_rows([(steps, np.ones((1, 2 * inputs)))], high=radii[1] * WIDEN)
        if radii[0] < inf:
            forced = (low[:inputs] > 0) | (high[:inputs] < 0)
            reach = np.r_[rise, fall] * ~np.r_[forced, forced]
            share = np.divide(1, reach, out=np.zeros(2 * inputs), where=reach > 1e-9)
            model.add_rows([(steps, share[None])], high=(radii[0] - forced.sum()) * WIDEN)
    return model
