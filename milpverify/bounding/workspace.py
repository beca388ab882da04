"""The memory that the kernels work in. Each array has a column per lane, and each lane holds one bound."""

import threading
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.lanes import aligned

BALL_KINDS = 3
"""L0, L1 and L2, in the order of the fields of `Balls`."""


class Batch(NamedTuple):
    """In each lane, the problem of minimising cost @ z where low <= z <= high. See `lagrangian`.

    The arrays from `low` to `value` have a row per variable. `cost` and `dual` are zero between uses.
    """

    low: Floats
    high: Floats
    allowance: Floats  # for rounding, per unit of the variable's dual
    cost: Floats
    multiplier: Floats  # α for an unstable neuron, β for a stable one, and γ for a margin
    coefficient: Floats  # of the variable's value in the Lagrangian
    dual: Floats  # λ, the multiplier of the variable's row
    value: Floats  # at the Lagrangian's minimiser
    share: Floats  # a row per facet: its multiplier σ
    ball_weight: Floats  # a row per kind of ball: its weight in their joint budget
    price: Floats  # one row: the last multiplier of that budget, relative to the coefficients' norm
    step_size: Floats  # one row: the factor of all of the lane's steps
    bound: Floats  # one row: the result


class Moments(NamedTuple):
    """Adam's running means of the gradient and of its square, and the best multipliers so far."""

    mean: Floats
    square: Floats
    best: Floats


class Workspace(NamedTuple):
    """Multipliers are searched for in the `fast` float32 batch, and bounds are proved in the `exact` one."""

    exact: Batch
    fast: Batch
    multiplier_moments: Moments
    share_moments: Moments
    marks: Bools  # the blocks that a bound is about
    order: Ints  # the blocks that it depends on
    mean_value: Floats  # the last lane's minimiser, averaged over an ascent: nearly the relaxation's optimum


_local = threading.local()


def workspace(variables: int, facets: int = 0) -> Workspace:
    """This thread's workspace. If it has to grow, what it held is lost."""
    known: Workspace | None = getattr(_local, "workspace", None)
    if known and len(known.marks) >= variables and len(known.exact.share) >= facets:
        return known
    # Facets come and go, so they get room to spare. Odd sizes keep the arrays off each other's cache sets.
    variables = max(variables, len(known.marks) if known else 0) | 1
    facets = max(3 * facets, len(known.exact.share) if known else 0) | 1
    _local.workspace = fresh = Workspace(
        exact=make_batch(variables, facets, np.float64),
        fast=make_batch(variables, facets, np.float32),
        multiplier_moments=Moments(*aligned(3, variables, np.float32)),
        share_moments=Moments(*aligned(3, facets, np.float32)),
        marks=np.zeros(variables, bool),
        order=np.zeros(variables, int),
        mean_value=np.zeros(variables),
    )
    return fresh


def make_batch(variables: int, facets: int, dtype: type[np.floating]) -> Batch:
    shapes = (8, variables), (1, facets), (1, BALL_KINDS), (3, 1)
    return Batch(*(array for count, rows in shapes for array in aligned(count, rows, dtype)))
