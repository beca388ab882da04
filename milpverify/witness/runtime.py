"""onnxruntime sessions."""

from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import onnxruntime

from milpverify.network.model import Network

# A program that imported onnxruntime before milpverify has missed ORT_DISABLE_TELEMETRY. This call is all
# that is left then: it stops the events about our sessions, but not the one that loading may have sent.
onnxruntime.disable_telemetry_events()

_FATAL_ONLY = 4

# Up to 1.30 at least, this optimiser folds a Pad of zeros into a MaxPool, which then ignores the zeros.
_WRONG_OPTIMIZERS = {"Pad_Fusion"}

_sessions: WeakKeyDictionary[Network, Any] = WeakKeyDictionary()
_opening = Lock()


def open_session(model: bytes) -> Any:
    """A silent session on one thread. It optimises as a default one does, and so rounds as that does."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], enable_fallback=False, disabled_optimizers=_WRONG_OPTIMIZERS
    )


def session_of(network: Network) -> Any:
    """The network's one session in this process. Several threads may run it at once."""
    with _opening:
        if network not in _sessions:
            _sessions[network] = open_session(network.onnx)
        return _sessions[network]
