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
