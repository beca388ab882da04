"""NumPy's own files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milpverify.arrays import Floats
from milpverify.errors import InputError


def is_array_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def read_array(path: str | Path, *names: str, required: bool = True) -> NDArray[Any] | None:
    """The array with the first name, or else the only one with any of them, in any letter case.

    If one is required, a lone array serves.
    """
    try:
        with open(path, "rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content if required else None
            found = [entry for entry in content.files if entry.lower() in map(str.lower, names)]
            found = [entry for entry in found if entry in names[:1]] or found
            if not found and required and len(content.files) == 1:
                found = content.files
            if len(found) == 1 or not (found or required):
                return np.asarray(content[found[0]]) if found else None
    except (OSError, ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        if "pickle" in cause:
            cause = (
                "it is not a plain NumPy array of numbers or strings, and pickled objects are never loaded"
            )
        raise InputError(f"{path}: cannot read it: {cause}") from None
    if found:
        raise InputError(f"{path}: either {found[0]!r} or {found[1]!r} may be meant; name one {names[0]!r}")
    raise InputError(f"{path}: no array is named {names[0]}; it holds {content.files[:10]}")


def array_names(path: str | Path) -> list[str]:
    """The names in an .npz that has already been read. An .npy has none."""
    content = np.load(path, allow_pickle=False, mmap_mode="r")
    if isinstance(content, np.ndarray):
        return []
    with content:
        return list(content.files)


def as_floats(values: ArrayLike | None, name: str) -> Floats:
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name}: expected real numbers, in rows of equal length")
