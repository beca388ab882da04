"""Traced contours as a sample table that `certify` and `attack` read."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milpverify.arrays import Floats
from milpverify.contours.conventions import Tracing
from milpverify.contours.extraction import extract_contour
from milpverify.contours.layout import Layout, column_names
from milpverify.errors import InputError
from milpverify.formats.images import Picture
from milpverify.formats.text import read_text

SEPARATORS = {".csv": ",", ".tsv": "\t"}
MOST_CLASS_BYTES = 1 << 24
FORMULA = re.compile(r"\s*[-+=@](?![\d.]+\Z)")


class Contours(NamedTuple):
    """A flat contour per row, with its image's name. `labels` is None unless every image has one."""

    points: Floats
    labels: list[str] | None
    names: list[str]
    layout: Layout

    def indexed(self, classes: list[str]) -> "Contours":
        """The same contours, with each label replaced by its position among the classes."""
        if not self.labels:
            raise InputError("--classes is given, but the images have no labels: see --label-from")
        positions = {name: str(index) for index, name in enumerate(classes)}
        for name, label in zip(self.names, self.labels, strict=True):
            if label not in positions:
                raise InputError(f"{name} has the label {label!r}, which is not among --classes")
        return self._replace(labels=[positions[label] for label in self.labels])

    def text(self, separator: str = ",") -> str:
        """The table, with enough digits for float32. No cell can be taken for a spreadsheet's formula."""
        columns = {"file": self.names} | ({"label": self.labels} if self.labels else {})
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        writer.writerow([*columns, *column_names(self.points.shape[1] // 2, self.layout)])
        for contour, *words in zip(self.points.tolist(), *columns.values(), strict=True):
            quoted = (f"'{word}" if FORMULA.match(word) else word for word in words)
            writer.writerow([*quoted, *(f"{value:.9g}" for value in contour)])
        return text.getvalue()

    def save(self, path: Path) -> None:
        """Write .csv, .tsv or .npz. An earlier file stays whole if that fails."""
        draft = path.with_name(f".{path.name}.part")
        try:
            with draft.open("wb") as file:
                if path.suffix.lower() in SEPARATORS:
                    file.write(self.text(SEPARATORS[path.suffix.lower()]).encode(errors="replace"))
                else:
                    labels: dict[str, Any] = {"y": self.labels} if self.labels else {}
                    np.savez(file, X=self.points, files=self.names, **labels)
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def read_classes(value: str) -> list[str]:
    """Class names in the order of a model's outputs, between commas or on the lines of a file."""
    if "," in value and not os.path.isfile(value):
        names = [name.strip() for name in value.split(",")]
    else:
        names = [name.strip() for name in read_text(value, MOST_CLASS_BYTES).rstrip().splitlines()]
    seen = set()
    for index, name in enumerate(names):
        if not name or name in seen:
            raise InputError(f"--classes: class {index} is {name!r}, but each needs a name of its own")
        seen.add(name)
    return names


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    if path.suffix.lower() not in (*SEPARATORS, ".npz"):
        raise InputError(f"{path}: the name must end in .csv, .tsv or .npz")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")
    if any(path.resolve() == source.resolve() for source in sources):
        raise InputError(f"{path}: this is one of the inputs, and would be overwritten")


def trace_images(
    pictures: Iterable[Picture], tracing: Tracing, skip: Callable[[InputError], None] | None = None
) -> Contours:
    """The contour of each picture. One that has none raises InputError, or is passed to `skip`."""
    points, labels, names = [], [], []
    for name, label, pixels in pictures:
        try:
            points.append(extract_contour(pixels, tracing, name))
        except InputError as error:
            if skip is None:
                raise
            skip(error)
        else:
            labels.append(label)
            names.append(name)
    if not points:
        raise InputError("none of the images has a contour")
    known = [label for label in labels if label is not None]
    if 0 < len(known) < len(labels):
        unlabelled = names[labels.index(None)]
        raise InputError(f"{unlabelled} has no label, but other images do: pass --label-from none")
    return Contours(np.array(points), known or None, names, tracing.layout)
