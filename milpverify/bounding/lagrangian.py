"""The Lagrangian bound. DeepPoly, α-CROWN, β-CROWN and conditioning are choices of its multipliers.

Give each neuron's row, z = weights @ values + bias, any dual λ. Each value then has the coefficient
a = weights.T @ λ, and

    cost @ z  >=  λ @ bias  +  min over the region of  a @ x
                  +  the sum over neurons of  min over low <= z <= high of  a * value(z) - (λ - cost) * z.

Back-substitution chooses each λ from its neuron's a, from the outputs down:

    an unstable neuron   λ - cost = α a where a > 0, and the chord's slope times a elsewhere
    a stable neuron      λ - cost = its slope times a, plus β
    a margin             λ - cost = γ

β is the multiplier of one of the neuron's own bounds, so it enforces a split. γ is just that for a margin,
whose upper bound is 0, and so conditions the bound on the violation. Where a < 0, each facet of a ReLU takes
a share σ of what is left of a, and the chord keeps the rest. The minima are taken exactly, so the bound holds
for any α, β, γ and σ. docs/bounds.md derives all of this.
"""

import math

from milpverify import allowances
from milpverify.activations import Kind
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding import neurons
from milpverify.bounding.balls import Balls, minimum
from milpverify.bounding.lanes import Vector, load, spread, store, where
from milpverify.bounding.program import Matrix, Program
from milpverify.bounding.workspace import Batch
from milpverify.jit import inner

PROVING_TRIALS = 16
"""Prices of the balls that a proved bound may try. Any price gives a valid bound."""


@inner
def select(program: Program, marks: Bools, order: Ints) -> int:
    """List in `order` the marked blocks, all that they depend on and the inputs. It clears the marks."""
    matrix, count = program.forward, 0
    for b in range(len(program.edges) - 2, -1, -1):
        if marks[b]:
            for k in range(matrix.spans[b], matrix.spans[b + 1]):
                marks[program.block_of[matrix.columns[k]]] = True
    for b in range(len(program.edges) - 1):
        if marks[b] or program.edges[b] < program.inputs:
            order[count] = b
            count += 1
        marks[b] = False
    return count


@inner
def block_product(
    matrix: Matrix, start: int, stop: int, source: Floats, target: Floats, at: int, rows: int, add: bool
) -> None:
    """Write, or `add`, one block's entries start:stop times `source` to the rows of `target` from `at` on."""
    r0 = r1 = r2 = r3 = spread(source, 0)
    if add:  # The rows past a short block's end are read, and then dropped.
        r0, r1, r2, r3 = load(target, at), load(target, at + 1), load(target, at + 2), load(target, at + 3)
    for k in range(start, stop):
        x = load(source, matrix.columns[k])
        r0 += matrix.weights[k, 0] * x
        r1 += matrix.weights[k, 1] * x
        r2 += matrix.weights[k, 2] * x
        r3 += matrix.weights[k, 3] * x
    store(target, at, r0)
    if rows > 1:
        store(target, at + 1, r1)
    if rows > 2:
        store(target, at + 2, r2)
    if rows > 3:
        store(target, at + 3, r3)


@inner
def _use_facets(program: Program, batch: Batch, v: int, weight: Vector) -> tuple[Vector, Vector]:
    """Bound a part of  -weight * value[v]  by the facets. Returns that part's weight, and its constant.

    A facet with the multiplier μ = σ * (the weight still left) >= 0 gives

        -μ * value[v]  >=  -μ * (row @ values + bias).
    """
    facets, rows = program.facets, program.facets.rows
    taken = constant = spread(batch.low, 0)
    for f in range(facets.spans[v + 1] - 1, facets.spans[v] - 1, -1):
        multiplier = max(load(batch.share, f) * (weight - taken), 0)
        taken += multiplier
        constant -= multiplier * facets.bias[f]
        for k in range(rows.starts[f], rows.starts[f + 1]):
            column = rows.columns[k]
            store(batch.coefficient, column, load(batch.coefficient, column) - multiplier * rows.weights[k])
    return taken, constant


@inner
def substitute(program: Program, batch: Batch, blocks: Ints) -> tuple[Vector, Vector]:
    """Fill in `coefficient` and `dual`. Returns the bound but for the inputs' part, and its allowance.

    A row that errs by e moves the bound by |λ| e. The terms `0 * a` carry a NaN into the allowance.
    """
    matrix, top = program.backward, program.edges[blocks[-1] + 1]
    total = allowance = zero = spread(batch.low, 0)
    has_facets = len(program.facets.bias) > 0
    for v in range(top if has_facets else 0):
        store(batch.coefficient, v, 0)
    for position in range(len(blocks) - 1, -1, -1):
        b = blocks[position]
        first, last = program.edges[b], program.edges[b + 1]
        start, stop = matrix.spans[b], matrix.spans[b + 1]
        while stop > start and matrix.columns[stop - 1] >= top:
            stop -= 1
        # a = weights.T @ λ
        block_product(matrix, start, stop, batch.dual, batch.coefficient, first, last - first, has_facets)
        for v in range(first, last):
            a, cost, kind = load(batch.coefficient, v), load(batch.cost, v), program.kinds[v]
            if v < program.inputs:
                store(batch.coefficient, v, a + cost)
                allowance += abs(cost) * load(batch.allowance, v) + 0 * a
                continue
            low, high, multiplier = load(batch.low, v), load(batch.high, v), load(batch.multiplier, v)
            if kind == Kind.LINEAR:
                dual = a + multiplier
                term = min((a - dual) * low, (a - dual) * high)
            else:
                if program.facets.spans[v] < program.facets.spans[v + 1]:
                    weight = where(neurons.is_unstable(kind, low, high), max(-a, zero), zero)
                    taken, constant = _use_facets(program, batch, v, weight)
                    a += taken
                    total += constant
                dual, term = neurons.dual(kind, a, multiplier, low, high)
            store(batch.dual, v, dual + cost)
            total += term + (dual + cost) * program.bias[v]
            allowance += (abs(dual) + abs(cost)) * load(batch.allowance, v) + 0 * a
    return total, allowance


@inner
def clear(program: Program, batch: Batch, blocks: Ints) -> None:
    for b in blocks:
        for v in range(program.edges[b], program.edges[b + 1]):
            store(batch.dual, v, 0)
            store(batch.cost, v, 0)


@inner
def prove(program: Program, batch: Batch, blocks: Ints, balls: Balls) -> None:
    """Set `bound` to what the multipliers of a float64 batch prove, or to -inf. It clears the cost.

    Every bound that the search keeps, or prunes by, comes from here or from interval arithmetic.
    """
    total, allowance = substitute(program, batch, blocks)
    bound = total + minimum(batch, program.inputs, balls, program.rounding, PROVING_TRIALS, 0.0) - allowance
    clear(program, batch, blocks)
    is_finite = (allowance < allowances.OVERFLOWED) & (abs(bound) < math.inf)
    store(batch.bound, 0, where(is_finite, bound, -math.inf))
