"""The choices in tracing a contour. Kept free of NumPy, so that `--help` can list them quickly."""

from dataclasses import dataclass
from typing import Literal

from milpverify.errors import InputError
from milpverify.wording import python_words

CHOICES = {
    "centre": ("mean", "area", "box", "image", "none"),
    "normalise": ("radius", "rms", "box", "length", "image", "none"),
    "start": ("top-left", "top", "bottom", "left", "right", "farthest"),
    "direction": ("ccw", "cw"),
    "y_axis": ("up", "down"),
    "layout": ("xxyy", "xyxy"),
    "foreground": ("auto", "dark", "light"),
}
MOST_POINTS = 100_000


@dataclass(frozen=True)
class Tracing:
    """The conventions that a network was trained with. `CHOICES` lists each one's values.

    `start` and `direction` are as the image is seen, whichever way y points. `threshold` is the share
    of the way from the darkest pixel to the lightest; by default Otsu's method picks it.
    """

    points: int = 120
    centre: str = "mean"
    normalise: str = "radius"
    start: str = "top-left"
    direction: str = "ccw"
    y_axis: str = "up"
    layout: Literal["xxyy", "xyxy"] = "xxyy"
    foreground: str = "auto"
    threshold: float | None = None

    @python_words
    def __post_init__(self) -> None:
        if not 3 <= self.points <= MOST_POINTS:
            raise InputError(f"--points must be from 3 to {MOST_POINTS:,}, not {self.points}")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"--threshold must lie between 0 and 1, not {self.threshold:g}")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
