"""Matrix products with a constant, and reductions along axes."""

from math import prod
from string import ascii_letters
from typing import Any

import numpy as np

from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.elementwise import VARYING_PRODUCT, leaky
from milpverify.formats.onnx.limits import Refusal, check_shape, check_weights
from milpverify.formats.onnx.tape import Tape, Tensor, Variable, rearrange


def _transposed(x: Tensor) -> Any:
    return rearrange(np.matrix_transpose, x) if x.ndim > 1 else x


@operator("Gemm")
def _gemm(call: Call) -> Variable:
    a = _transposed(call.tensor(0)) if call.get("transA") else call.tensor(0)
    b = _transposed(call.tensor(1)) if call.get("transB") else call.tensor(1)
    c = call.tensor(2) if call.has(2) and call.get("beta") != 0 else np.zeros(())
    alpha, beta = np.float64(call.get("alpha", 1.0)), np.float64(call.get("beta", 1.0))
    c = c.scaled(beta) if isinstance(c, Variable) else np.asarray(beta * c)
    if isinstance(a, Variable) and isinstance(b, np.ndarray) and isinstance(c, np.ndarray):
        return call.tape.dense(a, b if alpha == 1 else alpha * b, c)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        check_shape([*a.shape[:-1], b.shape[1]])
        return call.tape.add(np.asarray(alpha * a @ b), c)
    return call.tape.add(_matrix_product(call.tape, a, b).scaled(alpha), c)


@operator("MatMul")
def _matmul(call: Call) -> Variable:
    return _matrix_product(call.tape, call.tensor(0), call.tensor(1))


def _matrix_product(tape: Tape, a: Tensor, b: Tensor) -> Variable:
    if isinstance(a, Variable) and isinstance(b, np.ndarray) and b.ndim == 2:
        return tape.dense(a, b)
    if isinstance(a, np.ndarray) and isinstance(b, Variable) and a.ndim == b.ndim == 2:
        return tape.dense(_transposed(b), a.T).moved(np.transpose)
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _contract(tape, f"...{row}j,...j{column}->...{row}{column}", [a, b])


@operator("Einsum")
def _einsum(call: Call) -> Variable:
    return _contract(call.tape, call.get("equation").replace(" ", ""), call.tensors())


def _contract(tape: Tape, equation: str, operands: list[Tensor]) -> Variable:
    """Einstein summation in which one operand varies."""
    if sum(isinstance(operand, Variable) for operand in operands) != 1:
        raise Refusal(VARYING_PRODUCT)
    terms, result = _subscripts(equation, operands)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            (sizes[letter],) = np.broadcast_shapes(size, sizes.get(letter, 1))
    letters = [*result, *(letter for letter in sizes if letter not in result)]
    shape = [sizes[letter] for letter in letters]
    check_weights(*shape)
    grid = dict(zip(letters, np.indices(shape, sparse=True), strict=True))
    weights: Any = np.ones(())
    for term, operand in zip(terms, operands, strict=True):
        index = tuple(grid[letter] % size for letter, size in zip(term, operand.shape, strict=True))
        if isinstance(operand, Variable):
            x, windows = operand, operand.positions[index]
        else:
            weights = weights * operand[index]
    rows = *shape[: len(result)], -1  # The letters that are summed over become one last axis.
    return tape.weighted(x, *(np.broadcast_to(part, shape).reshape(rows) for part in (windows, weights)))


def _subscripts(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with every ellipsis spelled out."""
    left, arrow, result = equation.partition("->")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    terms = left.split(",")
    ranks = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    shared = spare[: max(ranks)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [term.replace("...", shared[len(shared) - n :]) for term, n in zip(terms, ranks, strict=True)]
    return terms, result.replace("...", shared)


def _reduced(tape: Tape, x: Variable, kind: str, axes: list[int], keep: bool) -> Variable:
    axes = sorted({range(x.ndim)[axis] for axis in axes})
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    count = prod(x.shape[axis] for axis in axes)
    windows = np.moveaxis(x.positions, axes, range(-len(axes), 0)).reshape(*shape, count)
    if kind in ("Max", "Min"):
        sign = 1.0 if kind == "Max" else -1.0
        return tape.largest(x.scaled(sign), windows).scaled(sign)
    terms = leaky(tape, x, -1.0) if kind == "L1" else x
    return tape.weighted(terms, windows, 1 / count if kind == "Mean" else 1.0)


@operator("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1")
def _reduce(call: Call) -> Variable:
    x = call.variable()
    axes = call.numbers("axes", 1) or ([] if call.get("noop_with_empty_axes") else list(range(x.ndim)))
    return _reduced(call.tape, x, call.kind.removeprefix("Reduce"), axes, call.get("keepdims", 1))


@operator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: Call) -> Variable:
    if call.kind == "GlobalLpPool" and call.get("p", 2) != 1:
        raise Refusal("it is piecewise linear only for p = 1")
    x, kind = call.variable(), {"GlobalAveragePool": "Mean", "GlobalMaxPool": "Max"}.get(call.kind, "L1")
    return _reduced(call.tape, x, kind, list(range(2, x.ndim)), keep=True)


@operator("CumSum")
def _cumulative_sum(call: Call) -> Variable:
    axis = call.constant(1).item()
    x = call.variable().moved(lambda part: np.moveaxis(part, axis, -1))
    check_weights(x.size, x.shape[-1])
    earlier = np.tri(x.shape[-1], k=-call.get("exclusive", 0))
    sums = call.tape.dense(x, earlier if call.get("reverse") else earlier.T)
    return sums.moved(lambda part: np.moveaxis(part, -1, axis))
