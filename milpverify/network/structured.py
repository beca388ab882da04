"""A circuit whose convolutions are not written out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from milpverify.arrays import Floats, Ints
from milpverify.network.circuit import Circuit, Layer, Layered
from milpverify.network.convolution import Convolution, Matrix


class Block(NamedTuple):
    """A matrix in these rows and columns of a larger one."""

    rows: slice
    columns: slice
    matrix: Matrix


def _entries(matrix: Matrix) -> Floats:
    if isinstance(matrix, Convolution):
        return matrix.filters
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.data)


def _changed(matrix: Matrix, change: Callable[[Floats], Floats]) -> Matrix:
    entries = change(old := _entries(matrix))
    if entries is old:
        return matrix
    if isinstance(matrix, Convolution):
        return replace(matrix, filters=entries)
    if isinstance(matrix, np.ndarray):
        return entries
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def _longest_row(matrix: Matrix) -> int:
    if isinstance(matrix, Convolution):
        return int(matrix.filters[0, ..., 0].size)
    return int(matrix.shape[1] if isinstance(matrix, np.ndarray) else np.diff(matrix.indptr).max())


@dataclass(frozen=True, eq=False)
class BlockSum:
    """The sum of some blocks, which may overlap."""

    blocks: tuple[Block, ...]
    shape: tuple[int, int]

    @property
    def size(self) -> int:
        """The multiply-adds of a product."""
        return sum(block.matrix.size for block in self.blocks)

    @cached_property
    def longest_row(self) -> int:
        """A bound on the number of terms in one sum of a product."""
        return sum(_longest_row(block.matrix) + 1 for block in self.blocks)

    @property
    def largest_entry(self) -> float:
        return float(np.max([abs(_entries(block.matrix)).max(initial=0) for block in self.blocks], initial=0))

    @cached_property
    def columns_read(self) -> Ints:
        return np.flatnonzero(abs(self).T @ np.ones(self.shape[0]))

    @cached_property
    def T(self) -> "BlockSum":
        blocks = (Block(columns, rows, matrix.T) for rows, columns, matrix in self.blocks)
        return BlockSum(tuple(blocks), self.shape[::-1])

    def astype(self, dtype: DTypeLike, copy: bool = False) -> "BlockSum":
        return self.with_entries(lambda entries: entries.astype(dtype, copy=copy))

    def __abs__(self) -> "BlockSum":
        """At least the size of each entry."""
        return self.with_entries(abs)

    def __matmul__(self, x: Floats) -> Floats:
        y = np.zeros((self.shape[0], *x.shape[1:]), x.dtype)
        for rows, columns, matrix in self.blocks:
            y[rows] += matrix @ x[columns]
        return y

    def with_entries(self, change: Callable[[Floats], Floats]) -> "BlockSum":
        """The same with each block's stored weights changed one by one."""
        blocks = (block._replace(matrix=_changed(block.matrix, change)) for block in self.blocks)
        return replace(self, blocks=tuple(blocks))


@dataclass(frozen=True, eq=False)
class StructuredCircuit(Layered):
    """Each layer's matrix is a `BlockSum`. `write_out` gives the same function in rows."""

    sums: list[Layer]
    write_out: Callable[[], Circuit] = field(repr=False)

    @property
    def layers(self) -> list[Layer]:
        return self.sums

    @cached_property
    def matrices(self) -> list[BlockSum]:
        return [cast(BlockSum, layer.matrix) for layer in self.layers]

    @cached_property
    def connections(self) -> int:
        return sum(matrix.size for matrix in self.matrices)

    @property
    def written(self) -> Circuit:
        return self.write_out()
