FLOAT64_ROUNDOFF = 2.0**-53
"""The largest relative error u of one float64 operation. A sum of n products, in any order, then errs by
less than (n + 1) u times the sum of its terms' sizes, as long as n u is small (Higham, 2002, section 3.1)."""


def dot_rounding(terms: int) -> float:
    """The relative error of one sum of this many products and a constant: twice (n + 2) u."""
    return 2 * (terms + 2) * FLOAT64_ROUNDOFF


def bound_rounding(variables: int) -> float:
    """The error of a bound on a circuit of n variables, relative to the sizes of all its terms.

    A bound is a sum over the variables of terms that each hold a sum over the variables. That makes
    2 n u, and each term takes at most 16 operations more. The result is four times as large again, which
    covers products of errors and the rounding of the allowance itself.
    """
    return 8 * (variables + 16) * FLOAT64_ROUNDOFF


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
