"""The onnx package stamps models with versions that onnxruntime accepts only some releases later."""

from contextlib import suppress
from functools import cache

from onnx import parser

from milpverify.formats.onnx.protos import pb
from milpverify.witness.runtime import open_session

# Every supported onnxruntime reads these.
IR_VERSION = 10
OPSET = 21

# A stamp further ahead than this is damage, and is left for onnxruntime to refuse.
_FURTHEST_OPSET = 64

_PROBE = f'<ir_version: {IR_VERSION}, opset_import: ["": 1]> probe (float x) => (float y) {{ y = Relu(x) }}'


def stamp_for_runtime(model: pb.ModelProto) -> None:
    """Lower the stamps to what onnxruntime knows.

    The model is still traced by its own opset, so an operator whose meaning has changed shows as a mismatch.
    """
    model.ir_version = min(model.ir_version, IR_VERSION)
    for owner in (model, *model.functions):
        for entry in owner.opset_import:
            if entry.domain in ("", "ai.onnx") and OPSET < entry.version <= _FURTHEST_OPSET:
                entry.version = _newest_up_to(entry.version)


@cache
def _newest_up_to(wanted: int) -> int:
    probe = parser.parse_model(_PROBE)
    for version in range(wanted, OPSET, -1):
        probe.opset_import[0].version = version
        with suppress(Exception):  # onnxruntime's exceptions share no narrower base.
            open_session(probe.SerializeToString())
            return version
    return OPSET
