"""The check on loading: the circuit and onnxruntime must compute the same function."""

from functools import cache

import numpy as np

from milpverify.arrays import Floats
from milpverify.formats.onnx.limits import Refusal
from milpverify.network.graph import Affine, Graph, Max, Relu
from milpverify.network.heads import apply_head, class_index
from milpverify.network.model import Network
from milpverify.witness.replay import run_batch
from milpverify.witness.rounding import nearest

# Small probes keep a softmax from saturating, and large ones get past the biases.
PROBE_SIZES = (0.02, 0.3, 1.0, 1.0, 30.0)

# Runs with simulated rounding per probe, and how many times their largest effect real rounding may have.
TRIALS = 3
NOISE_FACTOR = 16

# Attributes, resizing weights and some kernels are float32 even in a float64 model.
FINEST_EPSILON = 2.0**-23


def check_agreement(network: Network, label: str = "") -> None:
    """Refuse a difference that rounding cannot explain. `label` names the model's own prediction."""
    random = np.random.default_rng(0)
    probes = random.standard_normal((len(PROBE_SIZES), network.inputs)) * np.array(PROBE_SIZES)[:, None]
    probes = nearest(probes, network.dtype)
    epsilon = max(network.epsilon, FINEST_EPSILON)
    with np.errstate(all="ignore"):
        scores = network.layered.forward(probes)
        ours = apply_head(network, scores)
        floor = epsilon ** (2 / 3) * np.abs(scores).max(axis=1)
        floor += NOISE_FACTOR * float(np.finfo(network.dtype).smallest_subnormal)

        @cache
        def allowed(with_noise: bool) -> Floats:
            """The noise takes many passes, so it is worked out only for a difference that needs it."""
            total: Floats = floor + (
                NOISE_FACTOR * _noise(network.graph, probes, epsilon, random) if with_noise else 0
            )
            # No head moves an output by more than twice what moves its scores.
            return total if network.head == "identity" else 2 * total + NOISE_FACTOR * epsilon

        compared = 0
        for first in range(0, len(probes), network.batch):
            # Different items in one batch show whether the model really keeps them apart.
            items = (first + np.arange(network.batch)) % len(probes)
            theirs = _run(network, probes[items], network.output_name).astype(np.float64)
            if theirs.shape[1] != network.outputs:
                raise Refusal(f"onnxruntime gives {theirs.shape[1]} outputs, where we read {network.outputs}")
            finite = np.isfinite(theirs).all(axis=1)
            compared += finite.sum()
            errors = np.abs(theirs - ours[items]).max(axis=1)
            wrong = finite & ~(errors <= allowed(False)[items])
            if wrong.any() and (wrong := wrong & ~(errors <= allowed(True)[items])).any():
                raise Refusal(f"our reading of it and onnxruntime's differ by {errors[wrong].max():.3g}")
            if label:
                predicted = _run(network, probes[items], label)[:, 0]
                for item, name in zip(items[finite], predicted[finite], strict=True):
                    lead = ours[item].max() - ours[item, class_index(network, name)]
                    if lead > 2 * allowed(False)[item] and lead > 2 * allowed(True)[item]:
                        raise Refusal("the label that it predicts is not that of its highest score")
    if not compared:
        raise Refusal("its outputs in onnxruntime are NaN or infinite")


def _run(network: Network, points: Floats, tensor: str) -> Floats:
    try:
        return np.asarray(run_batch(network, points, tensor))
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        raise Refusal(f"onnxruntime, which replays witnesses, cannot run it: {error}") from error


def _noise(graph: Graph, probes: Floats, epsilon: float, random: np.random.Generator) -> Floats:
    """How far each probe's scores move when every sum errs by epsilon times the size of its terms.

    A worst-case bound would grow exponentially with depth, and let any mistake through.
    """
    count, nodes = len(probes), dict(graph.live())
    last_reader = {source: index for index, node in nodes.items() for source in node.sources}
    values = {0: np.tile(probes.T, 1 + TRIALS)}
    for index, node in nodes.items():
        if not node.sources:
            continue
        x, operation = np.concatenate([values[source] for source in node.sources]), node.operation
        if isinstance(operation, Affine):
            y = operation.weights @ x + operation.bias[:, None]
            terms = abs(operation.weights) @ np.abs(x[:, :count]) + np.abs(operation.bias)[:, None]
            errors = random.standard_normal((node.size, TRIALS, count)) * (epsilon * terms)[:, None]
            y[:, count:] += errors.reshape(node.size, -1)
        elif isinstance(operation, Relu):
            y = np.maximum(x, 0)
        elif isinstance(operation, Max):
            y = np.vstack([x, np.full(x.shape[1], -np.inf)])[operation.windows].max(axis=1)
        values[index] = y
        for source in node.sources:
            if last_reader[source] == index:
                values.pop(source, None)
    runs = values[graph.output].reshape(-1, 1 + TRIALS, count)
    noise: Floats = np.abs(runs[:, 1:] - runs[:, :1]).max(axis=(0, 1))
    return noise
