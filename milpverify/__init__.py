"""Exact verification and minimal attacks for piecewise-linear neural networks.

The functions print nothing, and raise `InputError` for bad input.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from milpverify.errors import InputError as InputError

if TYPE_CHECKING:
    from milpverify.api.exporting import export as export
    from milpverify.api.models import load as load
    from milpverify.api.ranges import bounds as bounds
    from milpverify.api.studies import attack as attack
    from milpverify.api.studies import certify as certify
    from milpverify.api.verification import verify as verify
    from milpverify.contours.conventions import Tracing as Tracing
    from milpverify.contours.extraction import extract_contour as extract_contour
    from milpverify.network.model import Network as Network
    from milpverify.results import Attack as Attack
    from milpverify.results import Certificate as Certificate
    from milpverify.results import OutputBounds as OutputBounds
    from milpverify.results import Verdict as Verdict
    from milpverify.runs.report import write_report as write_report
    from milpverify.studies.crosscheck.planning import crosscheck as crosscheck
    from milpverify.studies.scaling import scaling as scaling

__version__ = "0.1.0"

# Without this, onnxruntime reports to its maker and stores a device id. It reads the variable once, as it
# loads. Every process of ours passes through here first, and the programs that it starts inherit the setting.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Each name loads on first use, so that importing the package costs nothing.
_HOMES = {
    **dict.fromkeys(("certify", "attack"), "api.studies"),
    "verify": "api.verification",
    "bounds": "api.ranges",
    "export": "api.exporting",
    **dict.fromkeys(("Attack", "Certificate", "OutputBounds", "Verdict"), "results"),
    "load": "api.models",
    "Network": "network.model",
    "Tracing": "contours.conventions",
    "extract_contour": "contours.extraction",
    "crosscheck": "studies.crosscheck.planning",
    "scaling": "studies.scaling",
    "write_report": "runs.report",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
