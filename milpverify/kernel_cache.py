"""Compiled kernels on disk.

numba's own cache watches only the file that defines a kernel, so it loads code that was compiled for other
constants or another vector width. It also raises when a folder is read-only or full, or a file is cut.

Here each compiled kernel is one file, named by a hash of all that it was compiled for: its argument types,
the CPU, the compiler, and the source and constants of every module that its own module imports, directly
or not. A file that cannot be read is compiled again, and one that cannot be written goes to the next folder.
"""

import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from numbers import Number
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from milpverify.compiling import announce
from milpverify.folders import is_private, make_private, own_folders

# Only imports at the left margin count. Indented ones serve type checkers, or functions that are not kernels.
_IMPORT = re.compile(r"^(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):  # type: ignore[misc]
    """What a numba dispatcher asks before it compiles `function`, and tells afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._line = function.__code__.co_firstlineno
        # The sources are read now, because an upgrade may replace them before the kernel is first called.
        self._sources = _sources(function.__module__)
        self._beside = Path(function.__code__.co_filename).parent / "__pycache__"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder, is_fallback in self._folders():
            with suppress(Exception):  # whatever is wrong with a file, compiling cures it
                return CompileResult._rebuild(context, *pickle.loads(_read(folder / name, is_fallback)))
        announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # such code holds addresses that only this process can use
            return
        name, content = self._file_name(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        for folder, is_fallback in self._folders():
            with suppress(OSError):
                _write(folder / name, content, is_fallback)
                return

    def _folders(self) -> list[tuple[Path, bool]]:
        """Each folder, and whether it is a fallback, which neither the user nor the installer has chosen."""
        first = Path(config.CACHE_DIR, "milpverify") if config.CACHE_DIR else self._beside
        return [(first, False), *((folder, True) for folder in own_folders())]

    def _file_name(self, signature: Any, codegen: Any) -> str:
        arguments, result = sigutils.normalize_signature(signature)
        key = (
            (self._line, [str(kind) for kind in (*arguments, result)]),
            codegen.magic_tuple(),  # the platform, and the CPU's name and features
            (sys.version, np.__version__, numba.__version__, llvmlite.__version__),
            (config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.BOUNDSCHECK),
            [(module, source, _constants(module)) for module, source in self._sources],
        )
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.nbc"


def _sources(root: str) -> list[tuple[str, str]]:
    """The name and hash of a module, and of each module that it imports at any remove, libraries apart."""
    packages = root.partition(".")[0], __package__
    found: dict[str, str] = {}
    waiting = [root]
    while waiting:
        module = waiting.pop()
        if module not in found and module in sys.modules and module.partition(".")[0] in packages:
            found[module], imported = _scan(module)
            waiting += imported
    return sorted(found.items())


@cache
def _scan(name: str) -> tuple[str, list[str]]:
    """The hash of a loaded module's file, and the names that it imports, of which some are modules."""
    module = sys.modules[name]
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    imported = _imported_names(source.decode(errors="replace"), module.__package__)
    return hashlib.sha256(source).hexdigest(), list(imported)


def _imported_names(source: str, package: str | None) -> Iterator[str]:
    for origin, names in _IMPORT.findall(source):
        words = re.findall(r"[\w.]+", names)
        if origin:
            origin = resolve_name(origin, package) if package else origin
            words = [origin, *(f"{origin}.{word}" for word in words)]
        yield from words


def _constants(module: str) -> list[tuple[str, Any]]:
    """The values of a module's constants. The source does not fix them all: LANES depends on the host."""
    values = vars(sys.modules[module]).copy()
    return [(name, _numbers(values[name])) for name in sorted(values) if name.isupper()]


def _numbers(value: object) -> Any:
    if isinstance(value, tuple):
        return [_numbers(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return value if isinstance(value, Number | np.bool_) else None


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path, is_fallback: bool) -> bytes:
    """Loading a kernel runs its code, so in a fallback folder only the user's own files are believed."""
    if is_fallback and not is_private(path.parent.lstat()):
        raise PermissionError(f"others may write to {path.parent}")
    with path.open("rb") as file:
        # The open file is checked too, since the owner of a folder further up could have swapped ours.
        if is_fallback and not is_private(os.fstat(file.fileno())):
            raise PermissionError(f"others may write to {path}")
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _checksum(path, content):
        raise ValueError(f"{path} is damaged")
    return content


def _write(path: Path, content: bytes, is_fallback: bool) -> None:
    """The file appears whole or not at all, so that several workers may write it at once."""
    if is_fallback:
        make_private(path.parent)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(_checksum(path, content) + content)
        if is_fallback:
            draft.chmod(0o600)
        draft.replace(path)
