"""How a contour's points lie in a flat input: all x and then all y, or in pairs."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError

Layout: TypeAlias = Literal["xxyy", "xyxy"]
LAYOUTS: tuple[Layout, Layout] = ("xxyy", "xyxy")

# With fewer points, a polygon cannot be told from its coordinates shuffled.
FEWEST_JUDGED = 8
MOST_JUDGED = 200
# One step over two steps is 1/2 along a curve, 1 for scattered points and more for a zigzag.
ZIGZAG = 0.8
# Neighbouring x's misread as a point lie 0.35 of a step from the diagonal; real contours, many steps.
ON_DIAGONAL = 0.6


def to_points(x: Floats, layout: Layout) -> Floats:
    """Flat inputs as [..., point, 2]."""
    if layout == "xyxy":
        return x.reshape(*x.shape[:-1], -1, 2)
    return x.reshape(*x.shape[:-1], 2, -1).swapaxes(-1, -2)


def to_flat(points: Floats, layout: Layout) -> Floats:
    """Points [..., point, 2] as flat inputs."""
    ordered = points if layout == "xyxy" else points.swapaxes(-1, -2)
    return ordered.reshape(*points.shape[:-2], 2 * points.shape[-2])


def column_names(points: int, layout: Layout) -> list[str]:
    names = np.array([[f"x{index}", f"y{index}"] for index in range(points)])
    return [str(name) for name in to_flat(names, layout)]


def resolve_layout(
    samples: Floats,
    input_shapes: Sequence[Sequence[int]] = (),
    columns: Sequence[str] | None = None,
    layout: str | None = None,
) -> Layout:
    """The layout that is given, or that an axis of size 2 or the column names imply, else xxyy.

    Raises InputError if these disagree, or if the samples trace a curve only under the other layout.
    """
    rows = np.atleast_2d(samples)[:MOST_JUDGED]
    if rows.shape[1] % 2:
        raise InputError(f"a contour needs an even number of coordinates, but there are {rows.shape[1]}")
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"--layout must be xxyy or xyxy, not {layout!r}")
    hints = {
        "--layout says": layout,
        "the network's input shape means": _from_shapes(input_shapes),
        "the column names mean": _from_columns(columns or ()),
    }
    said = [f"{source} {hint}" for source, hint in hints.items() if hint]
    if set(LAYOUTS) <= set(hints.values()):
        raise InputError(f"{' but '.join(said)}; check --layout and the order of the columns")
    chosen, other = LAYOUTS[::-1] if "xyxy" in hints.values() else LAYOUTS
    if rows.shape[1] >= 2 * FEWEST_JUDGED and _is_curve(rows, other) and not _is_curve(rows, chosen):
        fix = f"{said[-1]}, so check --layout and the samples" if said else f"pass --layout {other}"
        raise InputError(f"the samples trace a curve as {other} but not as {chosen}: {fix}")
    return chosen


def _from_shapes(shapes: Sequence[Sequence[int]]) -> Layout | None:
    axes = [size for size in shapes[0] if size != 1] if len(shapes) == 1 else []
    if len(axes) != 2 or axes.count(2) != 1:
        return None
    return "xxyy" if axes[0] == 2 else "xyxy"


def _from_columns(columns: Sequence[str]) -> Layout | None:
    letters = "".join(re.sub(r"[\W\d_]", "", name).lower() for name in columns)
    half = len(columns) // 2
    known: dict[str, Layout] = {"x" * half + "y" * half: "xxyy", "xy" * half: "xyxy"}
    return known.get(letters) if half > 1 else None


def _is_curve(rows: Floats, layout: Layout) -> bool:
    """Whether most rows advance steadily, and not merely along the diagonal."""
    points = to_points(rows, layout)
    one, two = (np.linalg.norm(points[:, n:] - points[:, :-n], axis=-1).mean(axis=1) for n in (1, 2))
    off_diagonal = np.abs(points[..., 0] - points[..., 1]).mean(axis=1)
    return bool(np.mean((one < ZIGZAG * two) & (off_diagonal > ON_DIAGONAL * one)) > 0.5)
