"""The values of TopK, by a sorting network whose comparators are one ReLU each."""

from collections.abc import Iterator

import numpy as np

from milpverify.arrays import Ints
from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.layout import take
from milpverify.formats.onnx.limits import Refusal, check_shape
from milpverify.formats.onnx.tape import Variable, concatenate


def _merge_exchange(size: int) -> Iterator[tuple[Ints, Ints]]:
    """Batcher's sorting network, as rounds of disjoint pairs of positions."""
    top = p = 1 << max((size - 1).bit_length() - 1, 0)
    while p:
        q, r, distance = top, 0, p
        while distance:
            first = np.arange(size - distance)
            first = first[first & p == r]
            yield first, first + distance
            q, r, distance = q // 2, p, q - p
        p //= 2


@operator("TopK")
def _top_k(call: Call) -> Variable:
    if not call.get("sorted", 1):
        raise Refusal("the order of its values is not defined unless they are sorted")
    axis, sign = call.get("axis", -1), 1.0 if call.get("largest", 1) else -1.0
    count = call.constant(1, call.get("k")).item()
    x, tape = call.variable().scaled(sign), call.tape
    size = x.shape[axis]
    check_shape([x.size, size.bit_length() ** 2])
    # Keep only the comparators that the first `count` positions depend on.
    wanted, rounds = np.arange(size) < count, []
    for first, second in reversed(list(_merge_exchange(size))):
        if (used := wanted[first] | wanted[second]).any():
            rounds.append((first[used], second[used]))
            wanted[first[used]] = wanted[second[used]] = True
    for first, second in reversed(rounds):
        a, b = take(x, first, axis), take(x, second, axis)
        swap = tape.relu(tape.add(b, a.scaled(-1.0)))
        order = np.arange(size)
        order[np.r_[first, second]] = size + np.arange(2 * len(first))
        x = take(concatenate([x, tape.add(a, swap), tape.add(b, swap.scaled(-1.0))], axis), order, axis)
    top: Variable = take(x, np.arange(count), axis)
    return top.scaled(sign)
