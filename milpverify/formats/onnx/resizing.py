"""Resize and Upsample, as one linear map along each axis in turn, and GridSample."""

from typing import Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.folding import evaluate
from milpverify.formats.onnx.layout import take
from milpverify.formats.onnx.limits import check_shape
from milpverify.formats.onnx.tape import Variable, stack

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Resize", "Upsample")
def _resize(call: Call) -> Variable:
    x, old = call.variable(), call.kind == "Upsample" or call.opset < 11
    axes = [range(x.ndim)[axis] for axis in call.get("axes") or range(x.ndim)]
    mode = "asymmetric" if old else call.get("coordinate_transformation_mode", "half_pixel")
    cropping = mode == "tf_crop_and_resize"
    crops = call.weights(1).reshape(2, -1).T if cropping else np.tile([0.0, 1.0], (len(axes), 1))
    scales, sizes = _targets(call, np.array([x.shape[axis] for axis in axes]), old)
    check_shape(dict(zip(axes, sizes, strict=True)).get(axis, size) for axis, size in enumerate(x.shape))
    outside = np.zeros((), bool)
    for axis, scale, size, crop in zip(axes, scales, sizes, crops, strict=True):
        length = x.shape[axis]
        if scale == 1 and size == length and tuple(crop) == (0, 1):
            continue
        at = _coordinates(mode, length, size, scale, crop)
        if cropping:
            outside = outside | ((at < 0) | (at > length - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if call.get("mode", "nearest") == "nearest":
            fixed = "floor" if scale >= 1 else "ceil"  # Older opsets offer no choice.
            rounding = fixed if old else call.get("nearest_mode", "round_prefer_floor")
            # Runtimes find coordinates in float32, which decides ties.
            x = take(x, _ROUNDINGS[rounding](at.astype(np.float32)).clip(0, length - 1).astype(int), axis)
        else:
            x = _interpolate(call, x, axis, at, scale)
    return x.scaled(1.0 - outside, outside * call.get("extrapolation_value", 0.0))


def _targets(call: Call, lengths: Any, old: bool) -> tuple[Floats, list[int]]:
    """The scale and the new length of each resized axis."""
    if not (sizes := call.numbers("sizes", 3)):
        scales = np.array(call.numbers("scales", 1 if old else 2))
        return scales, [int(size) for size in scales.astype(np.float32) * lengths.astype(np.float32)]
    scales = np.array(sizes) / lengths
    if (policy := call.get("keep_aspect_ratio_policy", "stretch")) == "stretch":
        return scales, sizes
    scales[:] = {"not_larger": scales.min(), "not_smaller": scales.max()}[policy]
    return scales, [int(size + 0.5) for size in scales * lengths]


def _coordinates(mode: str, length: int, size: int, scale: float, crop: Floats) -> Floats:
    """Where each new entry lies on the old axis."""
    index = np.arange(size, dtype=np.float64)
    centred = (index + 0.5) / scale - 0.5
    share = index / (size - 1) if size > 1 else np.full(1, 0.5)
    coordinates: dict[str, Floats] = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (length - size / scale) / 2,
        "pytorch_half_pixel": centred if size > 1 else index,
        "align_corners": share * (length - 1) if size > 1 else index,
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
        "tf_crop_and_resize": (crop[0] + share * (crop[1] - crop[0])) * (length - 1),
    }
    return coordinates[mode]


def _interpolate(call: Call, x: Variable, axis: int, at: Floats, scale: float) -> Variable:
    length, cubic = x.shape[axis], call.get("mode") == "cubic"
    squeeze = min(scale, 1.0) if call.get("antialias") else 1.0
    reach = int(np.ceil((2 if cubic else 1) / squeeze))
    check_shape([x.size // length, len(at), 2 * reach])
    taps = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(taps - at[:, None]) * squeeze
    if cubic:
        # Keys's kernel: (a + 2) d^3 - (a + 3) d^2 + 1 up to d = 1, then a (d - 1) (d - 2)^2 up to d = 2.
        a = call.get("cubic_coeff_a", -0.75)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
    else:
        weights = np.maximum(1 - d, 0)
    if call.get("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < length))
    total = weights.sum(axis=1, keepdims=True)
    windows = np.moveaxis(x.positions, axis, -1)[..., taps.clip(0, length - 1)]
    y = call.tape.weighted(x, windows, weights / np.where(total == 0, 1, total))
    return y.moved(lambda part: np.moveaxis(part, -1, axis))


@operator("GridSample")
def _grid_sample(call: Call) -> Any:
    """A constant grid makes it linear, so sampling an image per pixel gives its matrix."""
    x, grids, items = call.variable(), call.constant(1).astype(np.float32), []
    pixels, _ = check_shape([x.size // (x.shape[0] * x.shape[1])] * 2)
    basis = np.eye(pixels, dtype=np.float32).reshape(1, pixels, *x.shape[2:])
    for k in range(x.shape[0]):
        (sampled,) = evaluate(call, [basis, grids[k, None]])
        items.append(call.tape.dense(take(x, k, 0).reshape(-1, pixels), sampled.reshape(pixels, -1)))
    return stack(list(items), 0).reshape(*x.shape[:2], *grids.shape[1:-1])
