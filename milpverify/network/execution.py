"""How far the scores of a float16 model, as a runtime computes them, can be from the real ones.

This is a forward error bound over a box of inputs. It holds if each operator's result is rounded to
float16, if sums run in any order in float32 or wider, and if a runtime folds a rescaling, such as a batch
normalisation, into the weights before it.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.allowances import (
    FOLDING_STEPS,
    HALF_LARGEST,
    HALF_ROUNDOFF,
    HALF_UNDERFLOW,
    SECOND_ORDER,
    SINGLE_ROUNDOFF,
)
from milpverify.arrays import Floats, Ints
from milpverify.network.graph import Affine, Graph, Max, Relu


class ErrorBounds(NamedTuple):
    """Real values lie in [low, high], and computed ones are within `error` of them."""

    low: Floats
    high: Floats
    error: Floats

    @property
    def size(self) -> Floats:
        """A bound on the absolute computed values."""
        size: Floats = np.maximum(-self.low, self.high) + self.error
        return size


class Terms(NamedTuple):
    """Two bounds on the sum W x + b behind each value: `size` on |W| |x| + |b|, and `reads` on sum(|x|) + 1.

    Rounding the weights again costs a share of the first, and their underflow a multiple of the second.
    """

    size: Floats
    reads: Floats


@dataclass(frozen=True, eq=False)
class RoundedGraph:
    """The model with nothing multiplied out, in which the `rounded` nodes are the operators' results.

    The graph may be that of a whole batch, so its input k is the network's input `inputs[k]`. There is no
    graph if the model cannot be written in this form, and then no error is bounded.
    """

    graph: Graph | None
    rounded: frozenset[int]
    inputs: Ints
    outputs: int

    def enclose(self, low: Floats, high: Floats) -> ErrorBounds:
        """The scores over a box of real inputs, which are first rounded too. An error may be infinite."""
        if self.graph is None:
            return ErrorBounds(*np.outer([-inf, inf, inf], np.ones(self.outputs)))
        with np.errstate(all="ignore"):
            values = {0: _rounded_inputs(low[self.inputs], high[self.inputs])}
            terms = {0: Terms(values[0].size, values[0].size + 1)}
            for index, node in self.graph.live():
                if not node.sources:
                    continue
                x = ErrorBounds(*np.hstack([values[source] for source in node.sources]))
                if not isinstance(node.operation, Affine):
                    assert isinstance(node.operation, Relu | Max)
                    values[index] = _largest(node.operation, x)
                    terms[index] = Terms(values[index].size, values[index].size + 1)
                elif index in self.rounded:
                    summed = Terms(*np.hstack([terms[source] for source in node.sources]))
                    values[index], terms[index] = _result(node.operation, x, summed)
                else:
                    values[index], terms[index] = _sum(node.operation, x)
            low, high, error = (side[: self.outputs] for side in values[self.graph.output])
        known = np.isfinite(high - low + error)
        return ErrorBounds(
            np.where(known, low, -inf), np.where(known, high, inf), np.where(known, error, inf)
        )


def _rounded_inputs(low: Floats, high: Floats) -> ErrorBounds:
    size = np.maximum(-low, high)
    error = np.where(low == high, abs(low.astype(np.float16) - low), HALF_ROUNDOFF * size + HALF_UNDERFLOW)
    return ErrorBounds(low, high, np.where(size <= HALF_LARGEST, error, inf))


def _exact(operation: Affine, x: ErrorBounds) -> ErrorBounds:
    """An affine map W x + b that adds no error of its own.

    middle' = W middle + b,   radius' = |W| radius,   error' = |W| error
    """
    magnitudes = abs(operation.weights)
    middle, radius = operation.weights @ (x.low / 2 + x.high / 2), magnitudes @ (x.high / 2 - x.low / 2)
    return ErrorBounds(
        middle + operation.bias - radius, middle + operation.bias + radius, magnitudes @ x.error
    )


def _sum(operation: Affine, x: ErrorBounds) -> tuple[ErrorBounds, Terms]:
    """A sum within an operator.

        own error <= (HALF_ROUNDOFF + exp((n + 2) * SINGLE_ROUNDOFF) - 1) * (|W| |x| + |b|)

    The exponential bounds the error of adding n terms in float32, in any order. One float16 rounding of each
    term covers weights that the model itself computes, and partial results that a runtime stores.
    """
    y, terms = _exact(operation, x), abs(operation.weights) @ x.size + abs(operation.bias)
    share = (len(x.low) + 2) * SINGLE_ROUNDOFF
    own = (HALF_ROUNDOFF + np.expm1(share)) * terms
    reads = (operation.weights != 0) @ x.size + 1
    return y._replace(error=y.error + SECOND_ORDER * own), Terms(terms, reads)


def _result(operation: Affine, x: ErrorBounds, summed: Terms) -> tuple[ErrorBounds, Terms]:
    """An operator's result, scale * x + shift, rounded.

    A runtime may fold the scale into the weights of the sum behind x, which rounds each of them again.
    """
    y, magnitudes = _exact(operation, x), abs(operation.weights)
    terms = Terms(magnitudes @ summed.size + abs(operation.bias), (magnitudes != 0) @ summed.reads)
    rescaled = ~np.isin(magnitudes @ np.ones(len(x.low)), (0, 1))
    folding = rescaled * FOLDING_STEPS * (HALF_ROUNDOFF * terms.size + HALF_UNDERFLOW * terms.reads)
    own = HALF_ROUNDOFF * (y.size + abs(operation.bias)) + folding + HALF_UNDERFLOW
    y = y._replace(error=y.error + SECOND_ORDER * own)
    return y._replace(error=np.where(y.size <= HALF_LARGEST, y.error, inf)), terms


def _largest(operation: Relu | Max, x: ErrorBounds) -> ErrorBounds:
    """A maximum rounds nothing, and errs by no more than the worst of its operands."""
    if isinstance(operation, Relu):
        error = np.minimum(x.error, np.maximum(x.high + x.error, 0))
        return ErrorBounds(np.maximum(x.low, 0), np.maximum(x.high, 0), error)
    return ErrorBounds(*(np.append(side, -inf)[operation.windows].max(axis=1) for side in x))
