"""NumPy's own files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.text import note


def is_array_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def read_array(path: str | Path, *names: str, required: bool = True) -> NDArray[Any] | None:
    """The array with the first name, or else the only one with any of them, in any letter case.

    If one is required, a lone array serves whatever its name. Only labels are optional.
    """
    try:
        with open(path, "rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content if required else None
            found = [entry for entry in content.files if entry.lower() in map(str.lower, names)]
            found = [entry for entry in found if entry in names[:1]] or found
            held = [entry for entry in content.files if entry != "files"]  # as `contours` writes
            if len(found) == 1 or (required and len(content.files) == 1):
                return np.asarray(content[(found or content.files)[0]])
    except (OSError, ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        cause = "it is no plain array, and pickled objects are never loaded" if "pickle" in cause else cause
        raise InputError(f"{path}: cannot read it: {cause}") from None
    if found:
        raise InputError(f"{path}: either {found[0]!r} or {found[1]!r} may be meant; name one {names[0]!r}")
    if required:
        raise InputError(f"{path}: no array is named {names[0]}; it holds {content.files[:10]}")
    if len(held) > 1:
        note(f"{path}: none of its arrays {held[:10]} is named {names[0]}, so it is read without labels")
    return None


def as_floats(values: ArrayLike | None, name: str) -> Floats:
    with suppress(TypeError, ValueError):
        if (array := np.asarray(values)).dtype.kind in "biufO":
            return array.astype(np.float64)
    raise InputError(f"{name}: expected real numbers, in rows of equal length")
