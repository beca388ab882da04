"""Operators that only move values about."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from milpverify.formats.onnx.calls import ML, Call, operator
from milpverify.formats.onnx.folding import evaluate
from milpverify.formats.onnx.limits import MAX_NODES, Refusal, check, check_shape
from milpverify.formats.onnx.tape import Array, Tensor, Variable, concatenate, lift, rearrange, stack


@operator("Identity", folds=True)
def _identity(call: Call) -> Any:
    return call.inputs[0]


@operator("Dropout", folds=True)
def _dropout(call: Call) -> Any:
    if call.constant(2, False) and call.constant(1, 0.5):
        raise Refusal("it is random in training mode: export the model in evaluation mode")
    return call.tensor(), np.ones(call.tensor().shape, bool)


@operator("Reshape", folds=True)
def _reshape(call: Call) -> Tensor:
    x, shape = call.tensor(), call.numbers("shape", 1)
    if not call.get("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    if isinstance(x, Variable) and shape and shape[0] > 0 and shape[0] % call.tape.batch == 0:
        # One item stands for a fixed batch, whose size the exporter may have written into the shape.
        shape = [shape[0] // call.tape.batch, *shape[1:]]
    return x.reshape(*shape) if shape else rearrange(lambda part: part.reshape(()), x)


@operator("Flatten", folds=True)
def _flatten(call: Call) -> Tensor:
    x, axis = call.tensor(), call.get("axis", 1)
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@operator("Squeeze", folds=True)
def _squeeze(call: Call) -> Any:
    axes = call.numbers("axes", 1)
    return rearrange(lambda part: part.squeeze(tuple(axes) if axes else None), call.tensor())


@operator("Unsqueeze", folds=True)
def _unsqueeze(call: Call) -> Any:
    return rearrange(lambda part: np.expand_dims(part, tuple(call.numbers("axes", 1))), call.tensor())


@operator("Transpose", folds=True)
def _transpose(call: Call) -> Any:
    return rearrange(lambda part: part.transpose(call.get("perm")), call.tensor())


@operator("Concat", folds=True)
def _concat(call: Call) -> Any:
    return concatenate(call.tensors(), call.get("axis", 1))


@operator("Expand", folds=True)
def _expand(call: Call) -> Any:
    x = call.tensor()
    shape = check_shape(np.broadcast_shapes(x.shape, check_shape(call.constant(1))))
    return rearrange(lambda part: np.broadcast_to(part, shape), x)


@operator("Tile", folds=True)
def _tile(call: Call) -> Any:
    x, repeats = call.tensor(), call.numbers("repeats", 1)
    check_shape([*x.shape, *repeats])
    return rearrange(lambda part: np.tile(part, repeats), x)


def take(x: Tensor, indices: Array | int, axis: int) -> Any:
    axis = range(x.ndim)[axis]
    check_shape([*x.shape[:axis], np.size(indices), *x.shape[axis + 1 :]])
    return rearrange(lambda part: part.take(indices, axis), x)


@operator("Gather", folds=True)
def _gather(call: Call) -> Any:
    return take(call.tensor(), call.constant(1), call.get("axis", 0))


@operator("ArrayFeatureExtractor", domain=ML, folds=True)
def _extract(call: Call) -> Any:
    x = call.tensor()
    return take(x if x.ndim > 1 else x.reshape(1, -1), call.constant(1).ravel(), -1)


def _cut(x: Tensor, cuts: dict[int, slice]) -> Any:
    index = [slice(None)] * x.ndim
    for axis, cut in cuts.items():
        index[axis] = cut
    return rearrange(lambda part: part[tuple(index)], x)


@operator("Slice", folds=True)
def _slice(call: Call) -> Any:
    x, starts, ends = call.tensor(), call.numbers("starts", 1), call.numbers("ends", 2)
    axes = call.numbers("axes", 3) or range(len(starts))
    steps = call.numbers("steps", 4) or [1] * len(starts)
    # Going backward, ONNX moves a start before the first entry onto it, where Python takes nothing.
    bounds = zip(axes, starts, ends, steps, strict=True)
    return _cut(x, {axis: slice(max(start, -x.shape[axis]), end, step) for axis, start, end, step in bounds})


def _pieces(x: Tensor, axis: int, sizes: list[int]) -> list[Any]:
    if sum(sizes) != x.shape[axis]:
        raise Refusal(f"it splits {x.shape[axis]} entries into parts that add up to {sum(sizes)}")
    return [_cut(x, {axis: slice(*ends)}) for ends in pairwise(np.cumsum([0, *sizes]))]


def _even(length: int, size: int, count: int) -> list[int]:
    """Sizes of equal parts, of which the last may be shorter."""
    return [max(0, min(size, length - k * size)) for k in range(count)]


@operator("Split", folds=True)
def _split(call: Call) -> tuple[Any, ...]:
    x, axis, count = call.tensor(), call.get("axis", 0), len(call.node.output)
    sizes = call.numbers("split", 1) or _even(x.shape[axis], -(-x.shape[axis] // count), count)
    return tuple(_pieces(x, axis, sizes))


@operator("Pad", folds=True)
def _pad(call: Call) -> Any:
    x, mode = call.tensor(), call.get("mode", "constant")
    pads = call.numbers("pads", 1)
    axes = call.numbers("axes", 3) or range(x.ndim)
    fill = call.constant(2, call.get("value", 0)).ravel()
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if not before and not after:
            continue
        length = x.shape[axis]
        check_shape([length + abs(before) + abs(after)])
        kept = np.arange(length)[max(-before, 0) : max(length + min(after, 0), 0)]
        widths = max(before, 0), max(after, 0)
        if mode == "constant":
            shape = list(x.shape)
            shape[axis] = 1
            border = np.full(shape, fill[0] if fill.size else 0, getattr(x, "dtype", None))
            x = take(concatenate([x, border], axis), np.pad(kept, widths, constant_values=length), axis)
        else:
            x = take(x, np.pad(kept, widths, mode), axis)
    return x


@operator(
    "CenterCropPad", "Compress", "DepthToSpace", "GatherElements", "GatherND", "ReverseSequence",
    "SpaceToDepth", "Trilu",
)  # fmt: skip
def _by_position(call: Call) -> Variable:
    """Run the operator on positions counted from 1, so that the zeros which it writes stand out."""
    x = call.variable()
    others = [call.constant(k) if call.has(k) else None for k in range(1, len(call.inputs))]
    (positions,) = evaluate(call, [x.positions.astype(np.float32) + 1, *others])
    return x.moved(lambda part: np.r_[0, part.ravel()][positions.astype(int)])


@operator("Scatter", "ScatterElements", "ScatterND")
def _scatter(call: Call) -> Any:
    x, indices, updates = lift(call.tensor()), call.constant(1), lift(call.tensor(2))
    if call.kind == "ScatterND":
        targets = x.positions[tuple(np.moveaxis(indices, -1, 0))].ravel()
    else:
        grid: list[Array] = list(np.indices(indices.shape, sparse=True))
        grid[call.get("axis", 0)] = indices
        targets = x.positions[tuple(grid)].ravel()
    both = concatenate([x.reshape(-1), updates.reshape(-1)], 0)
    reduction = call.get("reduction", "none")
    if reduction == "none":
        sources = x.positions
        sources.flat[targets] = x.size + np.arange(updates.size)
        return both.moved(lambda part: part[sources])
    # A window per entry of x: the entry itself, and the updates that go to it.
    targets = np.r_[x.positions.ravel(), targets]
    order = np.argsort(targets, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    windows = np.full(check_shape([x.size, rank.max() + 1]), -1)
    windows[targets[order], rank] = order
    windows = windows.reshape(*x.shape, -1)
    if reduction in ("add", "mean"):
        count = (windows >= 0).sum(axis=-1, keepdims=True)
        return call.tape.weighted(both, windows, 1 / count if reduction == "mean" else 1.0)
    if reduction not in ("max", "min"):
        raise Refusal(f"the reduction {reduction!r} is not piecewise linear")
    sign = 1.0 if reduction == "max" else -1.0
    return call.tape.largest(both.scaled(sign), windows).scaled(sign)


@operator("SplitToSequence", folds=True)
def _split_to_sequence(call: Call) -> list[Any]:
    x, axis, sizes = call.tensor(), call.get("axis", 0), call.constant(1, 1)
    length = x.shape[axis]
    check(length, MAX_NODES, "tensors in a sequence")
    if not call.has(1) and not call.get("keepdims", 1):
        return [take(x, k, axis) for k in range(length)]
    return _pieces(x, axis, sizes.tolist() if sizes.ndim else _even(length, int(sizes), -(-length // sizes)))


@operator("SequenceConstruct", "SequenceEmpty", folds=True)
def _sequence(call: Call) -> list[Tensor]:
    return call.tensors()


@operator("SequenceAt", folds=True)
def _sequence_at(call: Call) -> Any:
    return call.inputs[0][call.constant(1).item()]


@operator("SequenceLength", folds=True)
def _sequence_length(call: Call) -> Array:
    return np.array(len(call.inputs[0]), np.int64)


@operator("SequenceInsert", folds=True)
def _sequence_insert(call: Call) -> list[Tensor]:
    items = list(call.inputs[0])
    items.insert(call.constant(2, len(items)).item(), call.tensor(1))
    return items


@operator("ConcatFromSequence", folds=True)
def _concat_sequence(call: Call) -> Any:
    return (stack if call.get("new_axis") else concatenate)(call.inputs[0], call.get("axis"))
