"""The proof of a semidefinite bound: the least value of the cost plus all terms, over free variables.

The sum is a quadratic in the inputs and in the `own` part of each unstable ReLU. From the margins down, each
layer's terms join a dense form, and the layer's own parts are eliminated by a Cholesky factorisation:

    [u; y]' [A B; B' C] [u; y]  =  |R u + Y y|^2 + y' (C - Y'Y) y  >=  y' (C - Y'Y) y,   R'R = A,   R'Y = B.

The layer's rows then take the form down to earlier values, until only a constant is left. Every variable is
bounded at a violating point, so each rounding error is charged at those bounds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from milpverify import allowances, tuning
from milpverify.arrays import Floats, Ints, Sparse
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.semidefinite.plan import Plan, Stage
from milpverify.bounding.semidefinite.terms import RowErrors, Terms
from milpverify.network.circuit import DENSE_SHARE


@dataclass(frozen=True, eq=False)
class Map:
    """y = matrix @ x to within `errors`, where |x| <= source_reach. Both x and y end with the constant 1."""

    matrix: Floats | Sparse
    errors: RowErrors
    source_reach: Floats

    @cached_property
    def sizes(self) -> Floats:
        return abs(self.matrix)


class Parts(NamedTuple):
    """The form  u' (first + weight * diag(diagonal)) u + 2 u' cross y + y' rest y.

    At a violating point the length of u is at most `radius`, and |y| <= reach.
    """

    first: Floats
    diagonal: Floats
    cross: Floats
    rest: Floats
    radius: float
    reach: Floats


class NotConvex(Exception):
    """A factorisation failed, which proves nothing."""


class Prover:
    """The rows of a view as a proof needs them. It serves all bounds that lie within `start`."""

    def __init__(self, view: Relaxation, start: Bounds, plan: Plan) -> None:
        self.stages, self.rounding = plan.stages, allowances.bound_rounding(view.size)
        self.z_reach = np.maximum(-start.low, start.high)
        weights, program, size = view.matrix(np.ones(view.size)), view.program, view.size
        rows = sparse.hstack([weights, sparse.csr_array(program.bias[view.inputs :, None])], format="csr")
        reach = np.concatenate([self.z_reach[: view.inputs], abs(rows) @ np.append(self.z_reach, 1)])
        slack = program.error + self.rounding * reach
        self.errors = RowErrors(reach + slack, slack)
        # A row of `table` is a neuron's z. After those come the values themselves, and the constant.
        table = sparse.vstack([rows, sparse.eye_array(size + 1)], format="csr")
        reach = np.r_[self.errors.reach, self.z_reach, 1]
        slack = np.r_[slack, self.rounding * self.z_reach, self.rounding]
        self.maps = []
        for stage, following in pairwise(self.stages):
            chosen = np.r_[stage.live[: stage.width], size + stage.live[stage.width :], 2 * size]
            columns = np.append(following.live, size)
            matrix = table[chosen - view.inputs][:, columns]
            if following.is_wide or matrix.nnz > DENSE_SHARE * len(chosen) * len(columns):
                matrix = matrix.toarray()
            self.maps.append(Map(matrix, RowErrors(reach[chosen], slack[chosen]), reach[size + columns]))
        # An input has no z, so the inputs' rows give only the constant.
        last = (np.arange(view.inputs + 1) == view.inputs).astype(float)
        self.constant = Map(last[:, None], RowErrors(last, 0 * last), np.ones(1))

    def lower_bound(self, terms: Terms, variable: int, cost: float) -> float:
        """What the terms prove about cost * z[variable], or -inf."""
        try:
            bound = _Proof(self, terms, variable, cost).run()
        except NotConvex:
            return -inf
        return bound if abs(bound) < allowances.OVERFLOWED else -inf


class _Proof:
    """One proof on its way down. At every violating point

        cost * z  >=  y' form y  +  weight * (the terms to come - their ceilings)  -  debt.

    A term is at most its ceiling, so the `weight` of those to come may be raised at any time. That is how a
    form that is not quite convex is mended.
    """

    def __init__(self, prover: Prover, terms: Terms, variable: int, cost: float) -> None:
        self.prover, self.terms, self.variable, self.cost = prover, terms, variable, cost
        self.rounding, self.weight = prover.rounding, 1.0
        self.debt = abs(cost) * prover.errors.slack[variable] + allowances.UNDERFLOW

    def run(self) -> float:
        *hidden, inputs = self.prover.stages
        form: Floats = np.zeros((len(self.prover.stages[0].live) + 1,) * 2)
        readers: Map | None = None  # the rows whose values the form is in, unless it is in the live values
        for stage, rows in zip(hidden, self.prover.maps, strict=True):
            if stage.is_wide and readers:
                form, readers = self._eliminate(self._compress(form, readers, stage, rows), stage), None
                z_square, z_linear = self._z_terms(stage)
                form += rows.matrix.T @ (rows.matrix * z_square[:, None])
                form[-1] += z_linear @ rows.matrix
            else:
                form, readers = self._eliminate(self._separate(form, readers, stage, 0), stage), rows
                z_square, z_linear = self._z_terms(stage)
                form.flat[:: len(form) + 1] += z_square
                form[-1] += z_linear
        if inputs.is_wide and readers:
            return self._finish(self._compress(form, readers, inputs, self.prover.constant), inputs)
        return self._finish(self._separate(form, readers, inputs, -1), inputs)

    def _z_terms(self, stage: Stage) -> tuple[Floats, Floats]:
        """The coefficients of z^2 and of z, which are 0 for the live values after the layer's own."""
        layer, (z_square, z_linear) = stage.layer, np.zeros((2, len(stage.live) + 1))
        z_square[: stage.width] = self.weight * self.terms.z_square[layer]
        z_linear[: stage.width] = self.weight * self.terms.z_linear[layer]
        if layer.start <= self.variable < layer.stop:
            z_linear[self.variable - layer.start] += self.cost
        return z_square, z_linear

    def _lines(self, stage: Stage) -> tuple[Floats, Floats, Ints]:
        """With  value = slope * z + centre + own:  the slopes, the centres, and which have an own part."""
        slope, centre = np.ones(len(stage.live) + 1), np.zeros(len(stage.live) + 1)
        slope[: stage.width] = self.terms.slope[stage.layer]
        centre[: stage.width] = self.terms.centre[stage.layer]
        return slope, centre, np.flatnonzero(self.terms.square[stage.layer])

    def _charged(self, form: Floats, errors: RowErrors) -> Floats:
        """The form, made symmetric, once a change of its variables with these errors has been paid for."""
        form = form + form.T
        self.debt += errors.slack @ abs(form) @ errors.reach
        form *= 0.5
        return form

    def _separate(self, form: Floats, readers: Map | None, stage: Stage, first_kept: int) -> Parts:
        """A form in the layer's own parts, and in its z and the other live values from `first_kept` on."""
        if readers:
            form = readers.matrix.T @ (readers.matrix.T @ self._charged(form, readers.errors)).T
        slope, centre, free = self._lines(stage)
        z_reach, own_reach = np.append(self.prover.z_reach[stage.live], 1), self.terms.own_reach[stage.layer]
        reach = abs(slope) * z_reach + abs(centre)
        reach[: stage.width] += own_reach
        form = self._charged(form, RowErrors(reach, self.rounding * reach))
        kept = slice(first_kept, None)
        half = form[:, kept] * slope[kept]
        half[:, -1] += form @ centre
        rest = half[kept] * slope[kept, None]
        rest[-1] += centre @ half
        square, radius = self.terms.square[stage.layer][free], sqrt(own_reach @ own_reach)
        return Parts(form[free][:, free], square, half[free], rest, radius, z_reach[kept])

    def _compress(self, form: Floats, readers: Map, stage: Stage, rows: Map) -> Parts:
        """A form in a stand-in t for the layer's own parts, and in the values that are live before the layer.

        The readers see the own parts only as  E @ (sqrt(square) * own).  If L L' - E E' is positive
        semidefinite, that is L @ t for some t with  |t|^2 <= square @ own^2.  So t replaces them.
        """
        slope, centre, free = self._lines(stage)
        square, own_reach = self.terms.square[stage.layer], self.terms.own_reach[stage.layer]
        scale, size = np.zeros(stage.width), len(form)
        scale[free] = square[free] ** -0.5
        scaled = readers.matrix[:, : stage.width] * scale
        gram = scaled @ scaled.T
        shift = allowances.GRAM_SHIFT * size * self.rounding
        diagonal = gram.diagonal() * (1 + shift) + sqrt(allowances.UNDERFLOW)
        gram.flat[:: size + 1] = diagonal
        root, failed = lapack.dpotrf(gram.T, lower=1, overwrite_a=1)
        if failed:
            raise NotConvex
        through = readers.matrix @ (rows.matrix * slope[:, None])
        through[:, -1] += readers.matrix @ centre
        radius = sqrt(square @ own_reach**2)
        # The readers are  L @ t + through @ x,  to within their own slack and that of the layer's rows.
        slack = readers.errors.slack + readers.sizes @ (abs(slope) * rows.errors.slack)
        lines = abs(slope) * rows.errors.reach + abs(centre)
        reach = np.sqrt(diagonal) * radius + readers.sizes @ lines + slack
        form = self._charged(form, RowErrors(reach, self.rounding * reach + slack))
        left = blas.dtrmm(1.0, root, form.T, lower=1, trans_a=1)
        first, rest = blas.dtrmm(1.0, root, left, side=1, lower=1), through.T @ (form @ through)
        return Parts(first, np.ones(size), left @ through, rest, radius, rows.source_reach)

    def _factorisations(
        self, parts: Parts, factors: Iterable[float]
    ) -> Iterator[tuple[float, Floats, float]]:
        """For each factor of the weight that makes the form convex in u: the weight, Y', and their error.

        The computed [R Y] is exact for a form whose entries differ by a few roundings of |[R Y]|' |[R Y]|.
        """
        first, diagonal = np.asfortranarray(parts.first), parts.first.diagonal().copy()
        for factor in factors:
            weight = self.weight * factor
            first.flat[:: len(first) + 1] = total = diagonal + weight * parts.diagonal
            root, failed = lapack.dpotrf(first, clean=0)
            if not failed:
                solved = blas.dtrsm(1.0, root, parts.cross.T, side=1)
                size = np.sqrt(total.sum()) * parts.radius + np.linalg.norm(solved, axis=1) @ parts.reach
                yield weight, solved, self.rounding * size * size

    def _eliminate(self, parts: Parts, stage: Stage) -> Floats:
        """The least value over u, as a form in y. The layer's ceilings become a debt."""
        form = parts.rest
        if len(parts.diagonal):
            tries = self._factorisations(parts, (1.0, *tuning.MENDING_FACTORS))
            found = next(tries, None)
            if found and found[0] > self.weight:
                found = next(tries, None)  # A form that is barely convex would leave a very concave one.
            if found is None:
                raise NotConvex
            self.weight, solved, error = found
            self.debt += error
            form -= solved @ solved.T
        self.debt += self.weight * self.terms.ceiling[stage.layer].sum()
        return form

    def _finish(self, parts: Parts, inputs: Stage) -> float:
        """The best multipliers leave the form singular. The bound is concave in the weight that mends it."""
        best, ceiling = -inf, self.terms.ceiling[inputs.layer].sum()
        for weight, solved, error in self._factorisations(parts, tuning.INPUT_FACTORS):
            bound = float(parts.rest[0, 0] - solved[0] @ solved[0] - weight * ceiling - error - self.debt)
            if not bound > best:
                break
            best = bound
        return best
