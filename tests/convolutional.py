"""Random convolutional models, and their circuits with the convolutions left as operators."""

import numpy as np

from milpverify.network.lowering import lower_structured
from tests.builders import Builder


def structured(network):
    return lower_structured(network.graph, lambda: network.circuit)


def convolution(random, build, x, shape, filters=None):
    """A convolution with random attributes, transposed or not, and the shape of its result."""
    (items, channels, *lengths), rank = shape, len(shape) - 2
    groups = random.choice([g for g in (1, 1, 2, channels) if channels % g == 0 == (filters or g) % g])
    filters = filters or groups * random.integers(1, 6)
    strides, dilations = random.integers(1, 3, (2, rank))
    kernel, pads = random.integers(1, 4, rank), random.integers(0, 2, 2 * rank)
    spans, is_transposed = (kernel - 1) * dilations + 1, max(lengths) < 6 and random.random() < 0.4
    if is_transposed:
        pads = pads * np.tile(spans > 2, 2)
        extra = random.integers(0, strides)
        after = (np.array(lengths) - 1) * strides + spans + extra - pads[:rank] - pads[rank:]
        sizes, more = (channels, filters // groups), {"output_padding": extra.tolist()}
    else:
        pads[rank:] += np.maximum(spans - lengths - pads[:rank] - pads[rank:], 0)
        after = (lengths + pads[:rank] + pads[rank:] - spans) // strides + 1
        sizes, more = (filters, channels // groups), {}
    weights = random.normal(size=(*sizes, *kernel)) * (1.5 * groups / channels / kernel.prod()) ** 0.5
    y = build(
        "ConvTranspose" if is_transposed else "Conv",
        x,
        weights,
        0.2 * random.normal(size=filters),
        strides=strides.tolist(),
        dilations=dilations.tolist(),
        pads=pads.tolist(),
        group=int(groups),
        **more,
    )
    return y, (items, int(filters), *after.tolist())


def _same(random, build, x, shape):
    """A convolution that keeps the shape."""
    channels, rank = shape[1], len(shape) - 2
    weights = random.normal(size=(channels, channels, *[3] * rank)) / (channels * 3**rank) ** 0.5
    return build("Conv", x, weights, pads=[1] * 2 * rank)


def _between(kind, random, build, x, shape):
    """One of the things that stand between convolutions."""
    items, channels, *lengths = shape
    rank = len(lengths)
    if kind == "norm":
        scale, shift, mean = random.normal(size=(3, channels))
        return build("BatchNormalization", x, scale, shift, mean, random.uniform(0.5, 2, channels)), shape
    if kind == "mask":
        return build("Mul", x, random.normal(size=shape) * (random.random(shape) > 0.2)), shape
    if kind == "residual":
        return build(
            "Add", x, _same(random, build, build("Relu", _same(random, build, x, shape)), shape)
        ), shape
    if kind == "joined":
        other = build("Relu", _same(random, build, x, shape))
        return build("Concat", x, other, axis=1), (items, 2 * channels, *lengths)
    if kind == "leaky":
        return build("LeakyRelu", x, alpha=0.2), shape
    if kind == "padded":
        pads = np.array([0, 0, *[1] * rank] * 2)
        return build("Pad", x, pads, mode="edge"), (items, channels, *(length + 2 for length in lengths))
    if kind == "cropped":
        kept = [(length + 1) // 2 for length in lengths]
        return build("Slice", x, [0] * rank, kept, list(range(2, 2 + rank))), (items, channels, *kept)
    kernel = [min(length, 2) for length in lengths]
    halved = (items, channels, *(length // k for length, k in zip(lengths, kernel, strict=True)))
    return build(kind, x, kernel_shape=kernel, strides=kernel), halved


BETWEEN = ("norm", "mask", "residual", "joined", "leaky", "padded", "cropped", "MaxPool", "AveragePool")


def random_convolutional(seed, side=None, layers=2, outputs=3):
    """A classifier in one to three dimensions. Seeds vary what stands before and after each ReLU."""
    random, build, rank = np.random.default_rng(seed), Builder(), 1 + seed % 3
    shape = (1, 2, *[side or (9, 5, 3)[rank - 1]] * rank)
    x = build.input(*shape)
    for layer in range(layers):
        x, shape = convolution(random, build, x, shape, 2 if side else None)
        x, shape = _between(BETWEEN[(seed // 3 + 4 * layer) % len(BETWEEN)], random, build, x, shape)
        x, shape = _between(BETWEEN[(seed + layer) % len(BETWEEN)], random, build, build("Relu", x), shape)
    size = int(np.prod(shape))
    return build.model(build.dense(build("Flatten", x), random.normal(size=(outputs, size)) / size**0.5))
