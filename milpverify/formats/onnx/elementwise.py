"""Arithmetic and activations, entry by entry."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from milpverify.formats.onnx.calls import ML, Call, operator
from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.tape import (
    UNBOUNDED,
    Array,
    Comparison,
    Tape,
    Tensor,
    Variable,
    common_shape,
    finite,
    lift,
    rearrange,
    stack,
)

# Below this floor c, c + relu(x - c) would round away digits of x that float32 keeps.
DISTANT_FLOOR = -(2.0**20)

# Two branches meet if they differ by no more than the float64 rounding of their coefficients.
CONTINUITY = 2.0**-48

VARYING_PRODUCT = "a product of two values that depend on the input is not piecewise linear"
_JUMPS = "and only continuous functions are supported"


def _negative(x: Tensor) -> Tensor:
    return x.scaled(-1.0) if isinstance(x, Variable) else np.asarray(-x.astype(np.float64))


def leaky(tape: Tape, x: Variable, slope: Array | float) -> Variable:
    """slope * x + (1 - slope) * relu(x), which is right for slopes of any sign and size."""
    return tape.add(x.scaled(finite(np.asarray(slope))), tape.relu(x).scaled(1 - slope))


def at_least(tape: Tape, x: Variable, floor: Array | float) -> Variable:
    """max(x, c) = c + relu(x - c). For a floor c far below zero it is x + relu(c - x) instead."""
    floor = np.asarray(floor, np.float64)
    if (absent := floor <= -UNBOUNDED).all():
        return x.broadcast(common_shape(x, floor))
    if not (floor < DISTANT_FLOOR).any():
        return tape.relu(x.scaled(1.0, -floor)).scaled(1.0, floor)
    return tape.add(x, tape.relu(x.scaled(np.where(absent, 0.0, -1.0), np.where(absent, 0.0, floor))))


def clip(tape: Tape, x: Variable, low: Array | float, high: Array | float) -> Variable:
    return at_least(tape, at_least(tape, x, low).scaled(-1.0), -high).scaled(-1.0)


@operator("Add", "Sub", "Mul", folds=True)
def _arithmetic(call: Call) -> Any:
    if call.kind == "Mul" and any(isinstance(value, Comparison) for value in call.inputs):
        test, other = sorted(call.inputs, key=lambda value: not isinstance(value, Comparison))
        return _where(replace(call, inputs=[test, other, np.zeros(())]))
    a, b = call.tensors()
    if call.get("axis") is not None:  # Before opset 7 a node said where its second input lines up.
        b = b.reshape(*b.shape, *[1] * (a.ndim - b.ndim - range(a.ndim)[call.get("axis")]))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        common_shape(a, b)
        return np.asarray(a + b if call.kind == "Add" else a - b if call.kind == "Sub" else a * b)
    if call.kind != "Mul":
        return call.tape.add(a, b if call.kind == "Add" else _negative(b))
    if isinstance(a, Variable) and isinstance(b, Variable):
        raise Refusal(VARYING_PRODUCT)
    varying = int(isinstance(b, Variable))
    return call.variable(varying).scaled(finite(lift(a if varying else b).shift))


@operator("Div")
def _divide(call: Call) -> Variable:
    return call.variable().scaled(finite(1 / finite(call.weights(1))))


@operator("Pow")
def _power(call: Call) -> Variable:
    if (call.constant(1) != 1).any():
        raise Refusal("a power other than 1 is not piecewise linear")
    return call.variable().scaled(call.weights(1))


@operator("Neg")
def _negate(call: Call) -> Variable:
    return call.variable().scaled(-1.0)


@operator("Sum", "Mean")
def _sum(call: Call) -> Variable:
    terms = stack(call.tensors(), -1)
    return call.tape.weighted(terms, terms.positions, 1 / terms.shape[-1] if call.kind == "Mean" else 1.0)


@operator("BatchNormalization")
def _batch_norm(call: Call) -> Variable:
    if call.get("training_mode") or any(call.node.output[1:]):
        raise Refusal("it is not piecewise linear in training mode: export the model in evaluation mode")
    x = call.variable()
    parameters = [finite(call.weights(k)) for k in range(1, 5)]
    gain, bias, mean, variance = (p.reshape(*p.shape, *[1] * (x.ndim - 1 - p.ndim)) for p in parameters)
    # y = gain * (x - mean) / sqrt(variance + epsilon) + bias
    factor = finite(gain / np.sqrt(variance + call.get("epsilon", np.float32(1e-5))))
    if call.tape.notes_rounding:  # The mean and the bias each round, although they may cancel.
        return call.tape.round(x.scaled(1.0, -mean)).scaled(factor, bias)
    return x.scaled(factor, bias - factor * mean)


@operator("Scaler", domain=ML)
def _scaler(call: Call) -> Variable:
    call.tape.computes_in(np.float32)
    scale = np.array(call.get("scale", 1.0))
    return call.variable().scaled(scale, -scale * np.array(call.get("offset", 0.0)))


@operator("Imputer", domain=ML)
def _imputer(call: Call) -> Variable:
    if not np.isnan(call.get("replaced_value_float", 0.0)):
        raise Refusal("replacing a number is not piecewise linear; only replacing NaN is")
    return call.variable()


@operator("Relu")
def _relu(call: Call) -> Variable:
    return call.tape.relu(call.variable())


@operator("LeakyRelu")
def _leaky_relu(call: Call) -> Variable:
    return leaky(call.tape, call.variable(), call.get("alpha", float(np.float32(0.01))))


@operator("PRelu")
def _prelu(call: Call) -> Variable:
    return leaky(call.tape, call.variable(), call.weights(1))


@operator("Abs")
def _abs(call: Call) -> Variable:
    return leaky(call.tape, call.variable(), -1.0)


@operator("Clip")
def _clip(call: Call) -> Variable:
    low, high = call.weights(1, call.get("min", -np.inf)), call.weights(2, call.get("max", np.inf))
    return clip(call.tape, call.variable(), low, high)


@operator("HardSigmoid")
def _hard_sigmoid(call: Call) -> Variable:
    line = call.variable().scaled(call.get("alpha", float(np.float32(0.2))), call.get("beta", 0.5))
    return clip(call.tape, line, 0.0, 1.0)


@operator("ThresholdedRelu")
def _thresholded_relu(call: Call) -> Variable:
    if call.get("alpha", 1.0):
        raise Refusal(f"it jumps at its threshold, {_JUMPS}")
    return call.tape.relu(call.variable())


@operator("Shrink")
def _shrink(call: Call) -> Variable:
    x, threshold = call.variable(), call.get("lambd", 0.5)
    if call.get("bias", 0.0) != threshold or threshold < 0:
        raise Refusal(f"it jumps at its threshold, {_JUMPS}")
    above, below = (call.tape.relu(x.scaled(sign, -threshold)) for sign in (1.0, -1.0))
    return call.tape.add(above, below.scaled(-1.0))


@operator("Max", "Min")
def _extreme(call: Call) -> Tensor:
    operands = [x if call.kind == "Max" else _negative(x) for x in call.tensors()]
    rivals = stack([x for x in operands if isinstance(x, Variable)], -1)
    if rivals.shape[-1] > 1:
        best = call.tape.largest(rivals, rivals.positions)
    else:
        best = rivals.reshape(*rivals.shape[:-1])
    constants = [x for x in operands if not isinstance(x, Variable)]
    common_shape(best, *constants)
    best = at_least(call.tape, best, reduce(np.maximum, constants, np.array(-np.inf)))
    return best if call.kind == "Max" else _negative(best)


@operator("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def _compare(call: Call) -> Comparison:
    a, b = call.tensors()
    return Comparison(a, b) if call.kind.startswith("Greater") else Comparison(b, a)


@operator("Not")
def _not(call: Call) -> Comparison:
    return Comparison(call.inputs[0].b, call.inputs[0].a)


@operator("Where")
def _where(call: Call) -> Any:
    """where(d > 0, b + k d, b) = b + k relu(d)."""
    test, yes, no = call.inputs[0], call.tensor(1), call.tensor(2)
    if not isinstance(test, Comparison):
        common_shape(call.constant(0), yes, no)
        return rearrange(lambda first, second: np.where(test, first, second), yes, no)
    tape, a, b = call.tape, lift(test.a), lift(test.b)
    lead = tape.add(a, b.scaled(-1.0)).broadcast(common_shape(a, b, yes, no))
    for sign, first, second in (1.0, a, b), (-1.0, b, a):
        if first.same(lift(yes)) and second.same(lift(no)):
            return tape.add(no, tape.relu(lead).scaled(sign))
    jump = tape.add(lift(yes), _negative(no)).broadcast(lead.shape)
    factor = np.where(lead.scale == 0, 0.0, jump.scale / lead.scale)
    aligned = (jump.scale == 0) | ((jump.ids == lead.ids) & (lead.scale != 0))
    if not aligned.all() or not np.allclose(jump.shift, factor * lead.shift, rtol=CONTINUITY, atol=0):
        raise Refusal(f"its branches do not meet where it switches, {_JUMPS}")
    return tape.add(no, tape.relu(lead).scaled(factor))
