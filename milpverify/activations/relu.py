"""The ReLU, y = max(z, 0). It is unstable on bounds with low < 0 < high, and otherwise zero or linear.

An unstable ReLU is relaxed to a triangle: above any line α z with 0 <= α <= 1, and below the chord

    y <= high * (z - low) / (high - low).
"""

import numpy as np

from milpverify.activations.interfaces import Lanes, LinearModel, Term, where
from milpverify.allowances import ROW_ROUNDING
from milpverify.arrays import Bools, Floats, Ints


def value(z: Floats) -> Floats:
    return np.maximum(z, 0)


def slope(z: Floats) -> Bools:
    return z > 0


def is_unstable(low: Lanes, high: Lanes) -> Lanes:
    return (low < 0) & (high > 0)


def is_zero(high: Floats) -> Bools:
    return high <= 0


def gap(low: Floats, high: Floats) -> Floats:
    """The height of an unstable ReLU's triangle, which is the chord's value at 0."""
    return -low * high / (high - low)


def gap_slopes(low: Floats, high: Floats) -> Floats:
    """How fast the gap shrinks as `low` rises and as `high` falls, in two columns."""
    slopes: Floats = (np.array([high, low]) / (high - low)).T ** 2
    return slopes


def parallel_lines(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """A slope and a height with  slope * z <= y <= slope * z + height:  the chord and its parallel at 0."""
    unstable = is_unstable(low, high)
    chord = np.where(unstable, high / (high - low), high > 0)
    return chord, np.where(unstable, -low * chord, 0)


def pieces(low: float, high: float) -> list[tuple[float, float]]:
    """The intervals into which an unstable ReLU is split: its two phases."""
    return [(low, 0.0), (0.0, high)]


# Rows of linear models


def relaxed_rows(model: LinearModel, z: Ints, y: Ints, low: Floats, high: Floats) -> None:
    """The triangle, for variables with 0 <= y <= high.

    z - y <= 0,   (high - low) * y - high * z <= -high * low
    """
    model.add_rows([(y, -1.0), (z, 1.0)], high=0.0)
    model.add_rows([(y, high - low), (z, -high)], high=-high * low + ROW_ROUNDING * high * (high - low))


def exact_rows(
    model: LinearModel, low: Floats, high: Floats, name: str = "", labels: Ints | None = None
) -> tuple[Term, list[Term]]:
    """The big-M rows of unstable ReLUs, and y and z in their variables. The big-Ms are the bounds themselves.

    y = high * pos,   z = high * pos + low * neg,   0 <= pos <= on,   0 <= neg <= 1 - on,   on in {0, 1}
    """
    pos = model.add_variables(len(low), 0.0, 1.0, name=f"{name}_pos", labels=labels)
    neg = model.add_variables(len(low), 0.0, 1.0, name=f"{name}_neg", labels=labels)
    on = model.add_binaries(len(low), f"{name}_on", labels)
    model.add_rows([(pos, 1.0), (on, -1.0)], high=0.0, name=f"{name}_if_off", labels=labels)
    model.add_rows([(neg, 1.0), (on, 1.0)], high=1.0, name=f"{name}_if_on", labels=labels)
    return (pos, high), [(pos, high), (neg, low)]


# The part of the Lagrangian, which `bounding.neurons` compiles


def lane_value(z: Lanes) -> Lanes:
    """With z second, a NaN in it is kept."""
    return max(0.0, z)


def first_alpha(low: Lanes, high: Lanes) -> Lanes:
    """DeepPoly's α for an unstable ReLU: whichever of 0 and 1 leaves the smaller area. Elsewhere β = 0."""
    return where(is_unstable(low, high) & (high > -low), 0 * low + 1, 0)


def dual(coefficient: Lanes, multiplier: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """The row's dual λ, and the minimum over low <= z <= high of  coefficient * y - λ z.

    Unstable:  λ = α * coefficient where that is positive, and otherwise the chord's slope times it.
               The minimum is at low, at high or at 0.
    Stable:    λ = coefficient * y / z + β, and the minimum is at an end.

    The minimum is exact for any λ, so the bound holds whatever the multiplier is.
    """
    unstable = is_unstable(low, high)
    above_zero = where(high > 0, coefficient, 0)
    below_zero = where(unstable, 0, above_zero)
    line = where(coefficient > 0, multiplier, high / (high - low))
    chosen = where(unstable, line * coefficient, above_zero + multiplier)
    at_ends = min((below_zero - chosen) * low, (above_zero - chosen) * high)
    return chosen, where(unstable, min(0.0, at_ends), at_ends)


def lines(z: Lanes, alpha: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """An unstable ReLU's lower line at z, its chord at z, and the height of the triangle."""
    chord = high / (high - low)
    return alpha * z, chord * (z - low), -chord * low


def stable_value(z: Lanes, high: Lanes) -> Lanes:
    """The value that a stable ReLU's phase gives any z, even one outside its bounds."""
    return where(high > 0, z, 0)
