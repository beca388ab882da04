"""Every allowance for rounding on which a proof rests, with its derivation."""

from milpverify.arrays import Floats, Ints

ROW_ROUNDING = 1e-14
"""A coefficient of a linear program takes at most a few float64 operations, and each errs by 2^-53 of its
result. This share, about 90 such errors, widens the row."""

UNIT_ROUNDOFF = 2.0**-53
"""u: one float64 operation errs by at most this share of its result."""


def sum_rounding(terms: int | Ints) -> float | Floats:
    """A float64 sum of so many products errs by at most this share of the sum of their sizes.

    In any order of summation, n products err by n u / (1 - n u) of it (Higham's γ_n). The factor 2 covers
    that divisor and the rounding of the sizes. Four more terms cover the operations round the sum.
    """
    return (terms + 4) * 2 * UNIT_ROUNDOFF


# The kernels


def bound_rounding(variables: int) -> float:
    """The error of a bound on a circuit of n variables, relative to the sizes of all its terms.

    A bound is a sum over the variables of terms that each hold a sum over the variables. That makes
    2 n u, and each term takes at most 16 operations more. The result is four times as large again, which
    covers products of errors and the rounding of the allowance itself.
    """
    return 8 * (variables + 16) * UNIT_ROUNDOFF


FORWARD_FACTOR = 2
"""The forward pass multiplies an ellipsoid by a layer from both sides, which doubles `bound_rounding`."""

FACET_FACTOR = 8
"""A facet's terms are summed as it is made, and again with those of its neuron and of that neuron's other
facets, of which there are at most three. Eight times `bound_rounding` covers each of those sums."""

QUOTIENT_ROUNDING = 1e-9
"""A bound divided by one of its own slopes errs by a few u. This is far more, and costs nothing."""

END_ROUNDING = 1e-15
"""Adding to an end of a range errs by u times the result. This is 9 u, on the sizes of both ends."""

OVERFLOWED = 1e250
"""An allowance above this may come from sums that overflowed, so its bound proves nothing."""

ABOVE_ZERO = 1e-200
"""Stands for a bound that is positive by an unknown amount. Every allowance is far larger."""

# Semidefinite bounds. Their products and factorisations have at most n terms to a sum, and are each charged
# `bound_rounding` of the sizes of those terms. A Cholesky factorisation that ends is exact for a matrix
# within (n + 1) u |R'| |R| of its own (Higham, theorem 10.3), and so is the triangular solve after it.

GRAM_SHIFT = 2
"""Forming G = E E' and factorising it each change entry (i, j) by less than `bound_rounding` of
sqrt(G[i, i] G[j, j]). For m rows, a change of that kind is outweighed by m such shares of the diagonal."""

UNDERFLOW = 1e-120
"""Covers all underflows in a proof. Each errs by under 1e-307, and is multiplied by two variables' bounds."""

# Results of a MILP solver, which come with no certificate

CLEAR_MARGIN = 1e-5
"""A solver's bound on a margin is believed only above this. Rows are scaled to coefficients of size one and
variables to their ranges, and there the solver's tolerances are 1e-7. This is 100 times as much."""

BOUND_ERROR = 1e-6
"""A solver's bound on a cost is lowered by this share of the largest cost that the model allows. The
objective is scaled to size one, so this is 10 times the solver's tolerances."""

# The walk along one parameter of a deformation

HYSTERESIS = 2.0**-47
"""A ReLU switches only once its z is past zero by this share of the sizes of its terms. That is 64 u, so
that rounding does not flip it to and fro. The wrong phase until then is an error of at most this share,
and the walk adds twice as much to the neuron's error bound."""

DEFORMATION_ROUNDING = 2.0**-47
"""A few dozen operations make a deformed coordinate, and each errs by u times the terms. This is 64 u."""

# Heads

LOG_ROUNDING = 2.0**-48
"""A threshold on a probability becomes one on a logit through a few float64 operations and a logarithm, which
libraries give to within 2 u. The threshold moves outward by this share, which is 32 u."""

HEAD_ROUNDING = 2.0**-40
"""Bounds on a head's outputs move outward by this share. An exponential turns an absolute error in its
argument into a relative one. Arguments that do not underflow are below 745, so this, 8,192 u, covers
several such steps."""

SATURATION = 2
"""A runtime's sigmoid or softmax within this many epsilons of 0 or 1 may come out as exactly that."""

# Float16 models

HALF_ROUNDOFF, HALF_UNDERFLOW, HALF_LARGEST = 2.0**-11, 2.0**-25, 65504.0
"""Rounding to float16 errs by at most this share, or by this much below its least normal number. Above the
largest number it overflows."""

SINGLE_ROUNDOFF = 2.0**-24
"""The u of float32, in which runtimes sum float16 values."""

FOLDING_STEPS = 6
"""Folding a batch normalisation into the bias before it takes a sum, a root, a quotient, a difference, a
product and another sum, each in float16. The weights take fewer."""

SECOND_ORDER = 1 + 2.0**-6
"""Covers the products of those six errors with each other, and the float64 rounding of the bound itself."""

HALF_HEAD_ERROR, HALF_HEAD_UNDERFLOW = 4 * HALF_ROUNDOFF, 8 * HALF_UNDERFLOW
"""A head's output is within this share of its value, or this close to it near 0. That allows for the two
roundings of sigmoids that are then divided by their sum, and as much again for approximate exponentials."""
