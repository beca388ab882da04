"""A mixed-integer linear model, built a block of variables or rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from milpverify.allowances import sum_rounding
from milpverify.arrays import Bools, Floats, Ints, Sparse

Values: TypeAlias = float | Floats
Term: TypeAlias = tuple[Ints, Values | Sparse]
"""Variables and their coefficients. A matrix has one column per variable. A number or a vector is a
diagonal: row i gets variable i, or the only variable if there is just one."""

Status: TypeAlias = Literal["optimal", "infeasible", "unbounded", "stopped", "timeout", "failed"]


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's claim, good to its tolerances. `safe_bound` turns `duals` into a proof.

    `x` is the best feasible point, if any, and no feasible point has an objective below `bound`.
    `duals` has one entry per row of an LP, positive where the row's low end binds; for an infeasible
    LP it is a dual ray. `stopped` means that the caller's target or cut-off was reached. `detail` is the
    solver's account of a failure, for people to read.
    """

    status: Status
    x: Floats | None = None
    objective: float = inf
    bound: float = -inf
    duals: Floats | None = None
    detail: str = ""


NOT_NUMERIC = Solution("failed", detail="the model holds a NaN or an infinite coefficient")


class Entries(NamedTuple):
    """The non-zeros of a matrix, sorted by row, with no position twice."""

    rows: Ints
    columns: Ints
    values: Floats


class _Names(NamedTuple):
    stem: str
    labels: Sequence[int] | Ints


class Model:
    """Minimise cost @ x + offset for low <= x <= high and row_low <= matrix @ x <= row_high.

    The arrays of bounds and costs may be changed between solves. Names cost nothing until asked for.
    """

    def __init__(self) -> None:
        self.low: Floats = np.empty(0)
        self.high: Floats = np.empty(0)
        self.cost: Floats = np.empty(0)
        self.integer: Bools = np.empty(0, bool)
        self.row_low: Floats = np.empty(0)
        self.row_high: Floats = np.empty(0)
        self.offset = 0.0
        self._entries = [Entries(np.empty(0, int), np.empty(0, int), np.empty(0))]
        self._variable_names: list[_Names] = []
        self._row_names: list[_Names] = []

    def add_variables(
        self,
        count: int,
        low: Values = -inf,
        high: Values = inf,
        cost: Values = 0.0,
        *,
        integer: bool = False,
        name: str = "v",
        labels: Ints | None = None,
    ) -> Ints:
        """Return the indices of the new variables. Each is called `name_label`."""
        first = len(self.low)
        self.low = _extend(self.low, low, count)
        self.high = _extend(self.high, high, count)
        self.cost = _extend(self.cost, cost, count)
        self.integer = np.concatenate([self.integer, np.full(count, integer)])
        self._variable_names.append(_Names(name, range(count) if labels is None else labels))
        return np.arange(first, first + count)

    def add_binaries(self, count: int, name: str = "b", labels: Ints | None = None) -> Ints:
        return self.add_variables(count, 0.0, 1.0, integer=True, name=name, labels=labels)

    def add_rows(
        self,
        terms: Sequence[Term],
        low: Values = -inf,
        high: Values = inf,
        *,
        name: str = "row",
        labels: Ints | None = None,
    ) -> Ints:
        """Require low <= the sum of the terms <= high, and return the indices of the new rows."""
        first = len(self.row_low)
        count = max(np.shape(factor)[0] if np.ndim(factor) else len(columns) for columns, factor in terms)
        parts = [_entries_of(np.asarray(columns), factor, count) for columns, factor in terms]
        rows, columns, values = _canonical(_join(parts), len(self.low))
        self._entries.append(Entries(rows + first, columns, values))
        self.row_low = _extend(self.row_low, low, count)
        self.row_high = _extend(self.row_high, high, count)
        self._row_names.append(_Names(name, range(count) if labels is None else labels))
        return np.arange(first, first + count)

    def keep_rows(self, kept: Bools) -> None:
        """Drop the other rows. A `Solver` that has seen them is of no more use."""
        rows, columns, values = self.entries
        renumbered, stay = kept.cumsum() - 1, kept[rows]
        self._entries = [Entries(renumbered[rows[stay]], columns[stay], values[stay])]
        self.row_low, self.row_high = self.row_low[kept], self.row_high[kept]
        masks = np.split(kept, np.cumsum([len(labels) for _, labels in self._row_names], dtype=int))[:-1]
        blocks = zip(self._row_names, masks, strict=True)
        self._row_names = [_Names(stem, np.asarray(labels)[mask]) for (stem, labels), mask in blocks]

    @property
    def entries(self) -> Entries:
        self._entries = [_join(self._entries)]
        return self._entries[0]

    def matrix(self) -> Sparse:
        rows, columns, values = self.entries
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.row_low), len(self.low)))

    def variable_names(self) -> list[str]:
        return _spell(self._variable_names)

    def row_names(self) -> list[str]:
        return _spell(self._row_names)

    @property
    def is_numeric(self) -> bool:
        """No NaN anywhere, and no infinity except as the open end of a range."""
        lows = (self.low < inf).all() and (self.row_low < inf).all()
        highs = (self.high > -inf).all() and (self.row_high > -inf).all()
        finite = np.isfinite(self.cost).all() and np.isfinite(self.entries.values).all()
        return bool(lows and highs and finite and np.isfinite(self.offset))


def safe_bound(model: Model, duals: Floats, cost: Floats | None = None) -> float:
    """A proved lower bound on the objective, from any duals y (Neumaier and Shcherbina, 2004).

        cost @ x  =  y @ (matrix @ x) + (cost - y @ matrix) @ x

    and each of the two products is bounded over its own box. Rounding is allowed for, so the result
    is -inf unless the variables that the duals touch are bounded. `cost` replaces the objective.
    """
    offset, cost = (model.offset, model.cost) if cost is None else (0.0, cost)
    rows, columns, values = model.entries
    ends = np.where(duals > 0, model.row_low, model.row_high)
    duals, ends = np.where(np.isinf(ends), 0.0, duals), np.where(np.isinf(ends), 0.0, ends)
    rounding = sum_rounding(len(duals) + len(cost))
    with np.errstate(invalid="ignore", over="ignore"):
        products = values * duals[rows]
        reduced = cost - np.bincount(columns, products, len(cost))
        error = rounding * (np.abs(cost) + np.bincount(columns, np.abs(products), len(cost)))
        slopes = np.stack([reduced - error, reduced + error])
        corners = np.where(slopes == 0, 0.0, slopes * np.where(slopes > 0, model.low, model.high))
        terms = np.concatenate([corners.min(axis=0), duals * ends, [offset]])
        bound = float(terms.sum() - rounding * np.abs(terms).sum())
    return bound if np.isfinite(bound) else -inf


def proves_infeasible(model: Model, ray: Floats | None) -> bool:
    """Whether a dual ray shows that no point is feasible, by bounding the objective 0 above 0."""
    return ray is not None and safe_bound(model, ray, np.zeros(len(model.cost))) > 0


def _extend(array: Floats, values: Values, count: int) -> Floats:
    longer = np.empty(len(array) + count)
    longer[: len(array)], longer[len(array) :] = array, values
    return longer


def _entries_of(columns: Ints, factor: Values | Sparse, count: int) -> Entries:
    if sparse.issparse(factor):
        block = sparse.coo_array(factor)
        return Entries(block.row, columns[block.col], block.data)
    values = np.asarray(factor, float)
    if values.ndim < 2:
        return Entries(np.arange(count), columns + np.zeros(count, int), values + np.zeros(count))
    if values.shape[1] != len(columns):
        raise ValueError(f"{values.shape[1]} coefficients for {len(columns)} variables")
    return Entries(np.arange(len(values)).repeat(len(columns)), np.tile(columns, len(values)), values.ravel())


def _join(parts: list[Entries]) -> Entries:
    return Entries(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def _canonical(entries: Entries, width: int) -> Entries:
    rows, columns, values = entries
    places = rows.astype(np.int64) * width + columns
    if not (places[1:] > places[:-1]).all():
        order = places.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(places[order], prepend=-1))
        rows, columns = rows[order[starts]], columns[order[starts]]
        values = np.add.reduceat(values[order], starts)
    kept = values != 0
    return Entries(rows[kept], columns[kept], values[kept])


def _spell(blocks: list[_Names]) -> list[str]:
    """A name that two blocks share is told apart by a count."""
    seen: dict[str, int] = {}
    names = []
    for stem, labels in blocks:
        for label in labels:
            name = f"{stem}_{label}"
            seen[name] = seen.get(name, 0) + 1
            names.append(name if seen[name] == 1 else f"{name}.{seen[name]}")
    return names
