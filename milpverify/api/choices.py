"""The names and defaults that options take. Free of NumPy, so that `--help` is quick."""

from typing import Literal, TypeAlias

BOUND_METHODS = ("interval", "deeppoly", "crown")
EXACT_METHODS = ("exact", "milp")
METHODS = {
    "certify": (*EXACT_METHODS, *BOUND_METHODS),
    "attack": (*EXACT_METHODS, "heuristic", "fgsm", "bim", "pgd", "jsma"),
    "verify": (*EXACT_METHODS, *BOUND_METHODS),
    "bounds": (*EXACT_METHODS, *BOUND_METHODS),
}

Ball: TypeAlias = Literal["linf", "l1", "l2", "l0"]
BALLS: tuple[Ball, ...] = ("linf", "l1", "l2", "l0")
RANGED_DEFORMATIONS = ("rotate", "translate_x", "translate_y", "scale", "stretch", "shear", "perspective")

TIMEOUT = 60.0
GAP = 1e-4


def flag(option: str) -> str:
    """The command line's spelling of a Python keyword."""
    return "--" + option.replace("_", "-")
