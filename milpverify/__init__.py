"""Exact verification and minimal attacks for piecewise-linear neural networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from milpverify.errors import InputError as InputError

if TYPE_CHECKING:
    from milpverify.api.functions import attack as attack
    from milpverify.api.functions import bounds as bounds
    from milpverify.api.functions import certify as certify
    from milpverify.api.functions import export as export
    from milpverify.api.functions import verify as verify
    from milpverify.api.models import load as load
    from milpverify.network.model import Network as Network
    from milpverify.results import Attack as Attack
    from milpverify.results import Certificate as Certificate
    from milpverify.results import OutputBounds as OutputBounds
    from milpverify.results import Verdict as Verdict

__version__ = "0.1.0"

# Each name loads on first use, so that importing the package costs nothing.
_HOMES = {
    **dict.fromkeys(("certify", "attack", "verify", "bounds", "export"), "api.functions"),
    **dict.fromkeys(("Attack", "Certificate", "OutputBounds", "Verdict"), "results"),
    "load": "api.models",
    "Network": "network.model",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
