"""The file behind `--out`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    command: str
    query: Mapping[str, Any]
    inputs: Mapping[str, str]
    name: str = ""
    shape: tuple[int, ...] = ()
    layout: str | None = None


@dataclass
class Store:
    path: str | Path
    run: Run
