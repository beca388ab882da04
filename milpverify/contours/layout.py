"""How a contour's points lie in a flat input: all x and then all y, or in pairs."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError

Layout: TypeAlias = Literal["xxyy", "xyxy"]
LAYOUTS: tuple[Layout, Layout] = ("xxyy", "xyxy")

# With fewer points than this, a polygon cannot be told from its coordinates in another order.
FEWEST_JUDGED = 8
# Only this many samples from the top of a file are looked at.
MOST_JUDGED = 200
# Along a smooth curve, the next point is half as far away as the one after it. Among scattered points it is
# equally far, and in a zigzag it is further. A path counts as a curve while that ratio is below this value.
ZIGZAG = 0.8
# If two neighbouring x's are misread as a point (x, y), then |x - y| is about 0.35 of a step along the path.
# On a real contour it is many steps. A path counts as a curve only if it is more than this many.
ON_DIAGONAL = 0.6
# An outline seldom crosses itself, but a path through n scattered points or pixels does so about n^2 / 9
# times. A path is tangled if it has more than SPARE_CROSSINGS + CROSSINGS_PER_POINT * n crossings.
SPARE_CROSSINGS, CROSSINGS_PER_POINT = 2, 0.2
# Counting crossings takes quadratic time, so it is done on this many rows, thinned to this many points.
CROSSED_ROWS, CROSSED_POINTS = 25, 128
# When pixels are read as points, the background is one point that the path keeps returning to. It is
# recognised by holding at least this share of the points, in at least this many separate visits.
BACKGROUND_SHARE, BACKGROUND_VISITS = 0.15, 3
# When features in different units are read as points, the largest feature dwarfs the others. Points are
# bunched if their median distance from the middle is below this share of the largest distance.
BUNCHED = 0.02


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
    Samples that are evidently no contours are refused too, unless the layout is given.
    """
    rows = np.atleast_2d(samples)[:MOST_JUDGED]
    if rows.shape[1] % 2:
        raise InputError(f"a contour needs an even number of coordinates, but there are {rows.shape[1]}")
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"--layout must be xxyy or xyxy, not {layout!r}")
    if objection := _objection(rows, input_shapes, columns or ()):
        if layout is None:
            fix = "trace images with `milpverify contours`, or insist with --layout xxyy or --layout xyxy"
            raise InputError(f"only contours can be deformed, but {objection}; {fix}")
        return "xyxy" if layout == "xyxy" else "xxyy"
    hints = {
        "--layout says": layout,
        "the network's input shape means": _from_shapes(input_shapes),
        "the column names mean": _from_columns(columns or ()),
    }
    said = [f"{source} {hint}" for source, hint in hints.items() if hint]
    if set(LAYOUTS) <= set(hints.values()):
        raise InputError(f"{' but '.join(said)}; check --layout and the order of the columns")
    chosen, other = LAYOUTS[::-1] if "xyxy" in hints.values() else LAYOUTS
    if rows.shape[1] < 2 * FEWEST_JUDGED or not _is_curve(rows, other):
        return chosen
    fits = _is_curve(rows, chosen) or _is_simpler(rows, chosen, other)
    if not fits or (not said and _is_tangled(rows, chosen)):
        fix = f"{said[-1]}, so check --layout and the samples" if said else f"pass --layout {other}"
        raise InputError(f"the samples trace a curve as {other} but not as {chosen}: {fix}")
    return chosen


def are_contours(
    samples: Floats, input_shapes: Sequence[Sequence[int]], columns: Sequence[str] | None
) -> bool:
    """Whether something shows that the samples are contours, and nothing speaks against it."""
    rows = np.atleast_2d(samples)[:MOST_JUDGED]
    shown = rows.shape[1] >= 2 * FEWEST_JUDGED or _from_shapes(input_shapes) or _from_columns(columns or ())
    return bool(shown) and rows.shape[1] % 2 == 0 and not _objection(rows, input_shapes, columns or ())


def _objection(rows: Floats, shapes: Sequence[Sequence[int]], columns: Sequence[str]) -> str | None:
    """Why the rows are evidently no contours, if they are not."""
    for shape in shapes:
        axes = [size for size in shape if size != 1]
        if len(axes) > 2 or (len(axes) == 2 and 2 not in axes):
            return f"the network takes arrays of {' x '.join(map(str, shape))}, as of pixels"
    if _from_shapes(shapes) or _from_columns(columns):
        return None
    for name in columns:
        if not re.search(r"\d|(?<![a-z])[xy]|[xy](?![a-z])", name.casefold()):
            return f"the input {name!r} is not named as a coordinate"
    points = rows.shape[1] // 2
    bunched = points > 3 and all(_is_bunched(rows, layout) for layout in LAYOUTS)
    tangled = points >= FEWEST_JUDGED and _is_tangled(rows, "xxyy")
    if bunched or (tangled and (_is_tangled(rows, "xyxy") or not _is_curve(rows, "xyxy"))):
        return "the samples trace no outline, and may be pixels or features"
    return None


def _is_bunched(rows: Floats, layout: Layout) -> bool:
    points = to_points(rows, layout)
    distances = np.linalg.norm(points - np.median(points, axis=1, keepdims=True), axis=-1)
    return bool(np.mean(np.median(distances, axis=1) < BUNCHED * distances.max(axis=1)) > 0.5)


def _is_tangled(rows: Floats, layout: Layout) -> bool:
    """Whether most rows, read as points, keep crossing their own path or returning to one point."""
    paths = to_points(rows[:CROSSED_ROWS], layout)
    most = SPARE_CROSSINGS + CROSSINGS_PER_POINT * min(paths.shape[1], CROSSED_POINTS)
    return bool(np.mean([_has_background(path) or _crossings(path) > most for path in paths]) > 0.5)


def _has_background(path: Floats) -> bool:
    points, counts = np.unique(path, axis=0, return_counts=True)
    there = (path == points[counts.argmax()]).all(axis=1)
    visits = np.count_nonzero(there & ~np.roll(there, 1))
    return bool(there.all() or (there.mean() >= BACKGROUND_SHARE and visits >= BACKGROUND_VISITS))


def _is_simpler(rows: Floats, layout: Layout, other: Layout) -> bool:
    """Whether the paths cross themselves only under the other layout. A star zigzags, yet is simple."""
    ours, theirs = (sum(map(_crossings, to_points(rows[:CROSSED_ROWS], each))) for each in (layout, other))
    return ours == 0 < theirs


def _crossings(path: Floats) -> int:
    """How often a closed path crosses itself. Two steps cross if the ends of each straddle the other.

    The side of step i that point j lies on is the sign of the cross product step_i x (p_j - p_i).
    """
    count = min(len(path), CROSSED_POINTS)
    starts = path[np.linspace(0, len(path) - 1, count).astype(int)]
    steps = np.roll(starts, -1, axis=0) - starts
    offsets = starts[None] - starts[:, None]
    sides = np.sign(steps[:, None, 0] * offsets[..., 1] - steps[:, None, 1] * offsets[..., 0])
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    # Noise makes small loops in a true outline, so steps that are close along the path do not count.
    return int(np.triu(straddles & straddles.T, 2 + count // 16).sum())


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
