"""The RNN operator, written out step by step."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.elementwise import clip, leaky
from milpverify.formats.onnx.layout import take
from milpverify.formats.onnx.limits import MAX_NODES, Refusal, check
from milpverify.formats.onnx.tape import Variable, concatenate, lift, rearrange, stack


def _activations(call: Call, count: int) -> Iterator[Callable[[Variable], Variable]]:
    """One function per direction. Each takes the next alpha and beta if it has a use for them."""
    tape = call.tape
    alphas, betas = iter(call.get("activation_alpha", [])), iter(call.get("activation_beta", []))
    for name in (call.get("activations") or ["Tanh"] * count)[:count]:
        match name.lower():
            case "relu":
                yield tape.relu
            case "leakyrelu":
                yield partial(leaky, tape, slope=next(alphas, 0.01))
            case "affine":
                yield partial(Variable.scaled, factor=next(alphas, 1.0), offset=next(betas, 0.0))
            case "hardsigmoid":
                line = partial(Variable.scaled, factor=next(alphas, 0.2), offset=next(betas, 0.5))
                yield lambda z, line=line: clip(tape, line(z), 0.0, 1.0)  # type: ignore[misc]
            case _:
                raise Refusal(f"its activation {name} is not piecewise linear")


@operator("RNN")
def _rnn(call: Call) -> tuple[Any, Any]:
    """h[t] = f(W x[t] + R h[t - 1] + both biases). Past an item's length, h stays and the output is 0."""
    x, w, r = lift(call.tensor()), call.weights(1), call.weights(2)
    directions, hidden = r.shape[:2]
    bias = call.weights(3, np.zeros((directions, 2 * hidden))).reshape(directions, 2, hidden).sum(axis=1)
    swap = partial(np.swapaxes, axis1=0, axis2=int(call.get("layout", 0)))
    x = x.moved(swap)
    steps, batch = x.shape[:2]
    check(steps, MAX_NODES, "operators")
    lengths = call.constant(4, np.full(batch, steps))
    start = rearrange(swap, call.tensor(5)) if call.has(5) else np.zeros((directions, batch, hidden))
    sequences, finals = [], []
    for k, activate in enumerate(_activations(call, directions)):
        state, outputs, weights = take(start, k, 0), {}, np.hstack([w[k], r[k]]).T
        for t in range(steps)[:: -1 if k or call.get("direction") == "reverse" else 1]:
            z = call.tape.dense(concatenate([take(x, t, 0), state], 1), weights, bias[k])
            z = clip(call.tape, call.tape.round(z), -call.get("clip", np.inf), call.get("clip", np.inf))
            new = call.tape.round(activate(z))
            running = (t < lengths)[:, None]
            state = rearrange(partial(np.where, running), new, state)
            outputs[t] = new.scaled(running.astype(float))
        sequences.append(stack([outputs[t] for t in range(steps)], 0))
        finals.append(state)
    y, last = stack(sequences, 1), stack(finals, 0).moved(swap)
    return (y.moved(lambda part: part.transpose(2, 0, 1, 3)) if call.get("layout") else y), last
