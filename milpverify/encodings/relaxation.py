"""The linear program of a cell, in which every unstable neuron is relaxed."""

from math import inf

import numpy as np

from milpverify.allowances import ROW_ROUNDING
from milpverify.bounding.methods import Cell
from milpverify.solvers.model import Model


def encode_cell(cell: Cell, binaries: bool = False) -> Model:
    """Minimise the largest margin t, so that a proved bound above 0 empties the cell.

        z = weights @ values + bias,   low <= z <= high,   margin <= t
        sum |d| <= l1,   sum (d+ / high + d- / -low) <= l0           for the balls

    An unstable neuron's value y has its activation's relaxed rows and, with `binaries`, its exact ones. The
    first variables are the inputs d. The L2 ball is left to the caller.
    """
    view, (low, high), balls, model = cell.view, cell.bounds, cell.balls, Model()
    program, inputs, margins = view.program, view.inputs, view.margins
    # The margins have room above 0, or there would be no optimum to read the duals from.
    top = high.copy()
    top[margins] = 1e3 * (1 + np.abs(low[margins]))
    z, unstable = model.add_variables(view.size, low, top), cell.unstable
    y = z.copy()
    y[unstable] = model.add_variables(unstable.sum(), *view.kinds.values(np.array(cell.bounds))[:, unstable])
    bias, error = program.bias[inputs:], program.error[inputs:] + ROW_ROUNDING * np.abs(program.bias[inputs:])
    model.add_rows([(y, view.matrix(high)), (z[inputs:], -1.0)], -bias - error, -bias + error)
    for activation, neurons in view.kinds.unstable_groups(low, high):
        activation.relaxed_rows(model, z[neurons], y[neurons], low[neurons], high[neurons])
        if binaries:
            value, preactivation = activation.exact_rows(model, low[neurons], high[neurons])
            model.add_rows([value, (y[neurons], -1.0)], 0.0, 0.0)
            model.add_rows([*preactivation, (z[neurons], -1.0)], 0.0, 0.0)
    worst = model.add_variables(1, low[margins].min(), top[margins].max(), cost=1.0)
    model.add_rows([(z[margins], 1.0), (worst, -1.0)], high=0.0)
    if min(balls.l0, balls.l1) < inf:
        rise, fall = np.maximum(high[:inputs], 0), np.maximum(-low[:inputs], 0)
        up, down = model.add_variables(inputs, 0.0, rise), model.add_variables(inputs, 0.0, fall)
        model.add_rows([(z[:inputs], 1.0), (up, -1.0), (down, 1.0)], 0.0, 0.0)
        steps = np.r_[up, down]
        if balls.l1 < inf:
            model.add_rows([(steps, np.ones((1, 2 * inputs)))], high=balls.l1 * (1 + ROW_ROUNDING))
        if balls.l0 < inf:
            forced = (low[:inputs] > 0) | (high[:inputs] < 0)
            reach = np.r_[rise, fall] * ~np.r_[forced, forced]
            share = np.divide(1, reach, out=np.zeros(2 * inputs), where=reach > 1e-9)
            model.add_rows([(steps, share[None])], high=(balls.l0 - forced.sum()) * (1 + ROW_ROUNDING))
    return model
