"""Images from files, folders and arrays, each with the label that its place gives it."""

import re
import warnings
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from milpverify.errors import InputError
from milpverify.formats.tables.arrays import is_array_file, read_array

PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".webp")
# Pillow could also start Ghostscript on a PostScript file, whatever its suffix.
DECODERS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "PPM", "WEBP")
# Tracing needs about 100 bytes a pixel.
MOST_PIXELS = 50_000_000
# `apple-12` and `7_0031` are of the classes `apple` and `7`.
NUMBERED = re.compile(r"(.+?)[-_ ]+\(?\d+\)?")


class Picture(NamedTuple):
    name: str
    label: str | None
    pixels: NDArray[Any]


def read_images(paths: Sequence[str | PathLike[str]], label_from: str = "auto") -> Iterator[Picture]:
    """Every image, a folder's in natural order. `label_from` is auto, folder, name or none.

    With auto, images in several folders take their folder's name. Other images take their own name, less
    the number at its end. If no name ends in a number and a folder was given, they take the folder's name.
    """
    given = [Path(path) for path in paths]
    files = [file for path in given for file in _files(path)]
    if label_from == "auto":
        label_from = _label_source([file for file in files if not is_array_file(file)], given)
    for file in files:
        if is_array_file(file):
            yield from _read_arrays(file, label_from != "none")
            continue
        numbered = NUMBERED.fullmatch(file.stem)
        name = numbered[1] if numbered else file.stem
        labels = {"folder": file.absolute().parent.resolve().name, "name": name}
        yield Picture(str(file), labels.get(label_from), _read_picture(file))


def _label_source(files: list[Path], given: list[Path]) -> str:
    folders = {file.absolute().parent for file in files}
    if len(folders) > 1 or any(path.is_dir() and path.absolute() not in folders for path in given):
        return "folder"
    if any(NUMBERED.fullmatch(file.stem) for file in files):
        return "name"
    return "folder" if any(path.is_dir() for path in given) else "name"


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    pictures = (file for file in path.rglob("*") if file.suffix.lower() in PICTURES)
    found = [file for file in pictures if not any(part[0] == "." for part in file.relative_to(path).parts)]
    if not found:
        raise InputError(f"{path}: no images in this folder ({', '.join(PICTURES)})")
    return sorted(filter(Path.is_file, found), key=_natural)


def _natural(path: Path) -> list[int | str]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path.as_posix()))]


def _read_picture(path: Path) -> NDArray[Any]:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=DECODERS) as image:
            _check_size(path, image.width * image.height)
            upright = ImageOps.exif_transpose(image)
            is_grey = upright.mode in ("L", "F") or upright.mode.startswith("I")
            is_plain = is_grey and not upright.has_transparency_data
            return np.asarray(upright if is_plain else upright.convert("RGBA"))
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as an image: {error}") from None


def _check_size(path: Path, pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise InputError(f"{path}: {pixels:,} pixels in one image is above the limit of {MOST_PIXELS:,}")


def _read_arrays(path: Path, labelled: bool) -> Iterator[Picture]:
    """One image [row, column(, channel)], or a stack of them with its channels last or first."""
    images = np.asarray(read_array(path, "X", "images", "image"))
    labels = read_array(path, "y", "labels", "label", "target", required=False)
    if images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4):
        images = images[None]
    if images.ndim == 4 and images.shape[1] <= 4 < images.shape[3]:
        images = np.moveaxis(images, 1, 3)
    if images.ndim not in (3, 4) or not len(images):
        raise InputError(f"{path}: an array of shape {images.shape} is neither an image nor a stack of them")
    _check_size(path, images.shape[1] * images.shape[2])
    if labels is not None and labels.size != len(images):
        raise InputError(f"{path}: {len(images)} images but {labels.size} labels")
    for index, image in enumerate(images):
        label = labels.ravel()[index] if labelled and labels is not None else None
        yield Picture(f"{path}[{index}]", None if label is None else str(label.astype(str)), image)
