"""The Shor relaxation of a circuit, written out in full for an interior-point solver."""

import clarabel
import numpy as np
from scipy import sparse


def shor_minimum(circuit, region, low, high):
    """The least last output, given bounds on every neuron's z. The region may have an L2 ball.

    A row of `values` or `z` is a linear form in (1, the inputs, the unstable ReLUs). The variable is the
    matrix of their products, and `times` gives the coefficients of a product of two forms.
    """
    inputs, unstable = circuit.inputs, circuit.kinds.unstable(low, high)
    size = 1 + inputs + unstable.sum()
    basis, (columns, rows) = iter(np.eye(size)), np.tril_indices(size)
    one = next(basis)

    def times(a, b):
        product = (np.outer(a, b) + np.outer(b, a)) / 2
        return product[rows, columns] * np.where(rows == columns, 1, 2**0.5)

    values = [next(basis) for _ in range(inputs)]
    zero, negative = (
        [],
        [
            times(x - start * one, x - stop * one)
            for x, start, stop in zip(values, region.low, region.high, strict=True)
        ],
    )
    if region.l2 < np.inf:
        steps = region.weights[:, None] * (np.array(values) - np.outer(region.centre, one))
        negative.append(sum(times(step, step) for step in steps) - region.l2**2 * times(one, one))
    for k, weights in enumerate(circuit.weights.toarray()):
        z = weights[: len(values)] @ np.array(values) + circuit.bias[k] * one
        if unstable[k]:
            values.append(h := next(basis))
            zero.append(times(h, h - z))
            negative += [-times(one, h), -times(one, h - z), times(h, h - high[k] * one)]
            negative += [times(h - z, h - z + low[k] * one)]
            negative += [times(one, (high[k] - low[k]) * h - high[k] * (z - low[k] * one))]
        else:
            values.append(z * (high[k] > 0 or not circuit.kinds.nonlinear[k]))
    matrix = np.vstack([times(one, one), *zero, *negative, -np.eye(len(rows))])
    cones = [
        clarabel.ZeroConeT(1 + len(zero)),
        clarabel.NonnegativeConeT(len(negative)),
        clarabel.PSDTriangleConeT(size),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    flat, right = sparse.csc_matrix((len(rows),) * 2), np.eye(1, len(matrix))[0]
    solution = clarabel.DefaultSolver(
        flat, times(one, z), sparse.csc_matrix(matrix), right, cones, settings
    ).solve()
    assert str(solution.status) in ("Solved", "AlmostSolved")
    return solution.obj_val
