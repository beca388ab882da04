"""Convolution and pooling in any number of dimensions."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Ints
from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.elementwise import leaky
from milpverify.formats.onnx.limits import Refusal, check_shape, check_weights
from milpverify.formats.onnx.tape import Array, Variable, finite


class _Axis(NamedTuple):
    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def _axes(call: Call, lengths: Sequence[int], kernel: Sequence[int]) -> list[_Axis]:
    rank = len(lengths)
    strides, dilations = (call.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = call.get("pads") if call.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    pads = pads or [0] * 2 * rank
    if min(*kernel, *strides, *dilations) < 1:
        raise Refusal("its kernel, strides and dilations must be positive")
    rows = zip(lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [_Axis(*row) for row in rows]


def _shared(call: Call, axis: _Axis, padding: int) -> _Axis:
    """Split padding between the two ends. An odd one goes to the start unless it is SAME_UPPER."""
    before = padding // 2 if call.get("auto_pad") == "SAME_UPPER" else padding - padding // 2
    return axis._replace(before=before, after=padding - before)


def _slide(call: Call, axis: _Axis) -> tuple[_Axis, Ints]:
    """The axis with its padding settled, and the coordinate under each tap of each window."""
    if call.get("auto_pad", "").startswith("SAME"):
        count = -(-axis.length // axis.stride)
        axis = _shared(call, axis, max((count - 1) * axis.stride + axis.span - axis.length, 0))
    room = axis.length + axis.before + axis.after - axis.span
    count = room // axis.stride + 1
    # A last, partial window counts only if it starts before the padding at the end.
    if call.get("ceil_mode") and room % axis.stride and count * axis.stride < axis.length + axis.before:
        count += 1
    if count < 1:
        raise Refusal("its kernel is larger than its input")
    check_shape([count, axis.kernel])
    # coordinate = window * stride + tap * dilation - before
    starts = np.arange(count) * axis.stride - axis.before
    return axis, starts[:, None] + np.arange(axis.kernel) * axis.dilation


def _spread(axis: _Axis, count: int) -> Ints:
    """The input i behind each tap of each output, from output = i * stride + tap * dilation - before."""
    check_shape([count, axis.kernel])
    reach = np.arange(count)[:, None] + axis.before - np.arange(axis.kernel) * axis.dilation
    return np.where(reach % axis.stride, -1, reach // axis.stride)


def _taps(lengths: Sequence[int], coordinates: Sequence[Ints]) -> Ints:
    """[*output positions, taps]: the flat position in one channel under each tap, or -1 outside it."""
    rank = len(lengths)
    check_weights(*(along.size for along in coordinates))
    flat, inside = np.zeros((), np.int32), np.ones((), bool)
    for k, (length, along) in enumerate(zip(lengths, coordinates, strict=True)):
        shape = [1] * 2 * rank
        shape[k], shape[rank + k] = along.shape
        flat = flat * length + along.reshape(shape).astype(np.int32)
        inside = inside & ((along >= 0) & (along < length)).reshape(shape)
    return np.where(inside, flat, -1).reshape(*flat.shape[:rank], -1)


def _per_channel(x: Variable, taps: Ints) -> Ints:
    """[batch, channels, *output positions, taps]: the same taps as positions in x."""
    check_weights(*x.shape[:2], taps.size)
    firsts = np.arange(0, x.size, prod(x.shape[2:]), dtype=np.int32).reshape(*x.shape[:2], *[1] * taps.ndim)
    return np.where(taps < 0, -1, taps + firsts)


def _convolve(call: Call, x: Variable, taps: Ints, weights: Array) -> Variable:
    """`weights` is [groups, filters in a group, channels in a group, taps]."""
    groups, _, channels, count = weights.shape
    if x.shape[1] != groups * channels:
        raise Refusal(f"its weights are for {groups * channels} channels and its input has {x.shape[1]}")
    grouped = x.reshape(x.shape[0], groups, channels, -1)
    y = call.tape.convolve(grouped, taps.reshape(-1, count), weights.transpose(0, 3, 2, 1))
    y = y.reshape(x.shape[0], -1, *taps.shape[:-1])
    return y.scaled(1.0, finite(call.weights(2, 0.0)).reshape(-1, *[1] * (x.ndim - 2)))


@operator("Conv")
def _conv(call: Call) -> Variable:
    x, weights, groups = call.variable(), call.weights(1), call.get("group", 1)
    taps = _taps(x.shape[2:], [_slide(call, axis)[1] for axis in _axes(call, x.shape[2:], weights.shape[2:])])
    return _convolve(call, x, taps, weights.reshape(groups, -1, weights.shape[1], taps.shape[-1]))


@operator("ConvTranspose")
def _conv_transpose(call: Call) -> Variable:
    x, weights, groups = call.variable(), call.weights(1), call.get("group", 1)
    rank, coordinates = x.ndim - 2, []
    extras, wanted = call.get("output_padding") or [0] * rank, call.get("output_shape")
    for k, axis in enumerate(_axes(call, x.shape[2:], weights.shape[2:])):
        full = (axis.length - 1) * axis.stride + axis.span + extras[k]
        count = full - axis.before - axis.after
        if wanted or call.get("auto_pad", "").startswith("SAME"):
            count = wanted[k - rank] if wanted else axis.length * axis.stride
            axis = _shared(call, axis, max(full - count, 0))
        coordinates.append(_spread(axis, count))
    taps = _taps(x.shape[2:], coordinates)
    grouped = weights.reshape(groups, -1, weights.shape[1], taps.shape[-1])
    return _convolve(call, x, taps, grouped.swapaxes(1, 2))


@operator("Col2Im")
def _fold_blocks(call: Call) -> Variable:
    """Each tap of each block is added to the pixel that it lies on."""
    axes = _axes(call, call.constant(1).tolist(), call.constant(2).tolist())
    blocks = [len(_slide(call, axis)[1]) for axis in axes]
    taps = _taps(blocks, [_spread(axis, axis.length) for axis in axes])
    x, count = call.variable(), taps.shape[-1]
    x = x.reshape(x.shape[0], -1, count, prod(blocks))
    taps = np.where(taps < 0, -1, taps + prod(blocks) * np.arange(count))
    return call.tape.weighted(x, _per_channel(x, taps))


@operator("MaxPool", "AveragePool", "LpPool")
def _pool(call: Call) -> Variable:
    x = call.variable()
    slides = [_slide(call, axis) for axis in _axes(call, x.shape[2:], call.get("kernel_shape"))]
    axes, coordinates = zip(*slides, strict=True)
    taps = _taps(x.shape[2:], coordinates)
    windows = _per_channel(x, taps)
    if call.kind == "MaxPool":
        return call.tape.largest(x, windows)
    if call.kind == "LpPool":
        if call.get("p", 2) != 1:
            raise Refusal("it is piecewise linear only for p = 1")
        return call.tape.weighted(leaky(call.tape, x, -1.0), windows)
    if call.get("count_include_pad"):  # What a partial window has beyond the padding still does not count.
        padded = [axis.before + axis.length + axis.after for axis in axes]
        taps = _taps(padded, [along + axis.before for axis, along in zip(axes, coordinates, strict=True)])
    return call.tape.weighted(x, windows, 1 / np.maximum((taps >= 0).sum(axis=-1, keepdims=True), 1))
