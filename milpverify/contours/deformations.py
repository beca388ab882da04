"""Ranges of deformations, and the set of inputs that they make of one contour."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import ceil, floor, inf, isfinite, log10
from typing import Self, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.contours.layout import Layout, to_flat, to_points
from milpverify.errors import InputError
from milpverify.wording import flag

Range: TypeAlias = tuple[float, float]

DEFORMATION_COSTS = {
    "rotation": ("rotate",),
    "translation-x": ("translate_x",),
    "translation-y": ("translate_y",),
    "translation": ("translate_x", "translate_y"),
    "scale": ("scale",),
    "shear": ("shear",),
}
"""Each cost is the Euclidean distance of these parameters from the identity."""

FACTORS = ("stretch", "scale")
MOST_INTERVALS = 100_000
# No parameter may be larger. It is far above any real range, and keeps their products finite in float32.
LARGEST = 1e9


def identity(name: str) -> float:
    """The value at which a parameter changes nothing."""
    return float(name in FACTORS)


@dataclass(frozen=True)
class Deformation:
    """Ranges (A, B), applied in the order of the fields. `bend` is (modes, radius); angles are degrees."""

    bend: tuple[int, float] | None = None
    stretch: Range | None = None
    shear: Range | None = None
    scale: Range | None = None
    rotate: Range | None = None
    translate_x: Range | None = None
    translate_y: Range | None = None
    perspective: Range | None = None

    def __post_init__(self) -> None:
        for name, pair in self.given().items():
            object.__setattr__(self, name, _checked(name, pair))

    def __bool__(self) -> bool:
        return bool(self.given())

    def given(self) -> dict[str, Range]:
        return {f.name: pair for f in fields(self) if (pair := getattr(self, f.name)) is not None}

    def parameters(self) -> dict[str, Range]:
        """The range of each single number, under the name that results give it."""
        ranges = self.given()
        modes, radius = ranges.pop("bend", (0, 0.0))
        if "perspective" in ranges:
            ranges |= dict.fromkeys(("perspective_x", "perspective_y"), ranges.pop("perspective"))
        waves = [f"bend_{wave}{k + 1}" for k in range(int(modes)) for wave in ("cos", "sin")]
        return dict.fromkeys(waves, (-radius, radius)) | ranges

    def sweep(self, step: float) -> list[tuple[Range, Self]]:
        """The one range that varies, cut into intervals of `step`, each with its deformation.

        Shifts in x and y over the same range are cut together.
        """
        if not (isfinite(step) and step > 0):
            raise InputError(f"--sweep must be a positive step, not {step:g}")
        varied = {name: (a, b) for name, (a, b) in self.given().items() if name != "bend" and a < b}
        together = set(varied) == {"translate_x", "translate_y"} and self.translate_x == self.translate_y
        if len(varied) != 1 and not together:
            found = " and ".join(map(flag, varied)) or "none"
            raise InputError(f"--sweep needs exactly one deformation range to cut, but found {found}")
        low, high = next(iter(varied.values()))
        if (high - low) / step > MOST_INTERVALS:
            raise InputError(f"--sweep {step:g} makes more than {MOST_INTERVALS:,} intervals")
        # Rounding keeps 0:0.07 by 0.01 at seven intervals, and their ends as one would type them.
        count = max(1, ceil(round((high - low) / step, 9)))
        digits = 9 - floor(log10(step))
        ends = [low, *(round(low + k * step, digits) + 0.0 for k in range(1, count)), high]
        intervals = zip(ends, ends[1:], strict=False)
        return [(pair, replace(self, **dict.fromkeys(varied, pair))) for pair in intervals]  # type: ignore[arg-type]


def _checked(name: str, pair: Range) -> Range:
    option = flag(name)
    try:
        a, b = (float(end) for end in (() if isinstance(pair, str) else pair))
    except (TypeError, ValueError):
        raise InputError(f"{option} needs two numbers, not {pair!r}") from None
    if not (abs(a) <= LARGEST and abs(b) <= LARGEST):
        raise InputError(f"{option} {a:g}:{b:g} needs finite numbers of at most {LARGEST:g} in size")
    if name == "bend":
        if a < 1 or a != int(a) or b < 0:
            raise InputError(f"--bend {a:g}:{b:g} needs a whole number of modes from 1, and a radius from 0")
        return int(a), b
    if a > b:
        raise InputError(f"{option} {a:g}:{b:g} is reversed: write the lower end first")
    if name in FACTORS and a < 0:
        raise InputError(
            f"{option} {a:g}:{b:g} is a range of factors, such as 0.9:1.1, and cannot be negative"
        )
    return a, b


@dataclass(frozen=True, eq=False)
class Deformed:
    """Every deformation of a sample, plus up to `jitter` on each input, that lies within [low, high].

    The parameters that `unlimited` names take all their values where the deformation gives no range.
    """

    sample: Floats
    layout: Layout
    deformation: Deformation
    jitter: float | Floats = 0.0
    low: float | Floats = -inf
    high: float | Floats = inf
    unlimited: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        size, bend = len(self.sample), self.deformation.bend
        if size % 2:
            raise InputError(f"a contour needs an even number of coordinates, but there are {size}")
        if bend and bend[0] > size // 2:
            raise InputError(f"--bend has {bend[0]} modes, but the contour has only {size // 2} points")

    @cached_property
    def points(self) -> Floats:
        return to_points(np.asarray(self.sample, np.float64), self.layout)

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """The range of each parameter. Vectors of parameters are in this order."""
        whole = {"rotate": (-180.0, 180.0), "scale": (0.0, inf)}
        ranges = {name: whole.get(name, (-inf, inf)) for name in self.unlimited}
        return ranges | self.deformation.parameters()

    @cached_property
    def ends(self) -> Floats:
        """The lowest parameters and the highest, with no more than a turn either side of `nearest`."""
        ends = np.array(list(self.ranges.values())).reshape(-1, 2)
        if "rotate" in self.ranges:
            angles = ends[list(self.ranges).index("rotate")]
            angles[:] = np.clip(0, *angles) + np.clip(angles - np.clip(0, *angles), -360, 360)
        return ends.T

    @cached_property
    def nearest(self) -> Floats:
        """The parameters closest to the identity."""
        nearest: Floats = np.clip([identity(name) for name in self.ranges], *self.ends)
        return nearest

    @cached_property
    def free(self) -> list[str]:
        return [name for name, (a, b) in self.ranges.items() if a < b]

    @cached_property
    def jitters(self) -> bool:
        return bool(np.any(self.jitter))

    @cached_property
    def normals(self) -> Floats:
        """Unit normals by central differences, outward on a counter-clockwise contour."""
        tangents = np.roll(self.points, -1, axis=0) - np.roll(self.points, 1, axis=0)
        lengths = np.linalg.norm(tangents, axis=1, keepdims=True)
        return tangents[:, ::-1] * [1, -1] / np.where(lengths > 0, lengths, 1)

    @cached_property
    def waves(self) -> Floats:
        """How far each bending weight moves each point along its normal."""
        count, modes = len(self.points), (self.deformation.bend or (0,))[0]
        phases = 2 * np.pi * (np.outer(np.arange(1, modes + 1), np.arange(count)) % count) / count
        return np.stack([np.cos(phases), np.sin(phases)], axis=1).reshape(-1, count)

    @cached_property
    def size(self) -> float:
        """The sample's largest coordinate, or 1 for a contour that is all at the origin."""
        return float(np.abs(self.points).max()) or 1.0

    def unit(self, name: str) -> float:
        """The change of a parameter that moves the contour by about its own size."""
        if name.startswith("perspective"):
            return 1 / self.size
        if name.startswith(("translate", "bend")):
            return self.size
        return 180 / np.pi if name == "rotate" else 1.0

    def far(self, name: str) -> float:
        """A round value of a parameter at which float32 all but loses the contour's shape."""
        return 10.0 ** round(log10(self.unit(name)) + 6)

    def named(self, parameters: Floats) -> dict[str, float]:
        return dict(zip(self.ranges, (parameters + 0.0).tolist(), strict=True))

    def at(self, parameters: Floats) -> Floats:
        """The flat deformed contour without jitter, for one vector of parameters or a row for each."""
        values = {name: parameters[..., k, None] for k, name in enumerate(self.ranges)}
        points = self.points + np.zeros((*parameters.shape[:-1], 1, 1))
        if self.deformation.bend:
            weights = [name.startswith("bend") for name in self.ranges]
            points += (parameters[..., weights] @ self.waves)[..., None] * self.normals
        # A perspective with the tilt g then takes the point p to p / (1 + g.p).
        x, y = affine(points[..., 0], points[..., 1], values)
        if self.deformation.perspective:
            depth = 1 + values["perspective_x"] * x + values["perspective_y"] * y
            x, y = x / depth, y / depth
        return to_flat(np.stack([x, y], axis=-1), self.layout)


def affine(x: Floats, y: Floats, values: dict[str, Floats]) -> tuple[Floats, Floats]:
    """Coordinates under those of stretch, shear, scale, rotation and shifts that `values` names."""
    if "stretch" in values:
        x = x * values["stretch"]
    if "shear" in values:
        x = x + y * values["shear"]
    if "scale" in values:
        x, y = x * values["scale"], y * values["scale"]
    if "rotate" in values:
        cos, sin = turn(values["rotate"])
        x, y = cos * x - sin * y, sin * x + cos * y
    return x + values.get("translate_x", 0.0), y + values.get("translate_y", 0.0)


def turn(degrees: float | Floats) -> tuple[Floats, Floats]:
    """The cosine and sine. Whole turns are removed first, where that is exact."""
    angle = np.radians(np.fmod(degrees, 360))
    return np.cos(angle), np.sin(angle)
