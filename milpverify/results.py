"""The answers that users get: frozen objects, and their records for JSON and tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from math import inf, isfinite
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from milpverify.arrays import Floats
from milpverify.records import Record

if TYPE_CHECKING:
    from pandas import DataFrame

OCCASIONAL = ("parameters", "note", "classes", "interval", "robustness")
"""Fields that only deformations and ties have. A record leaves them out where they are None."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Result:
    """What every answer has. `seconds` is solving only; `reason` says why an answer is incomplete."""

    leading: ClassVar[tuple[str, ...]] = ()
    """The fields that come first in a record, because they say which question it answers."""

    status: str
    seconds: float = 0.0
    unstable: int = 0
    binaries: int = 0
    splits: int = 0
    reason: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                frozen = value.copy()
                frozen.flags.writeable = False
                object.__setattr__(self, name, frozen)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Freeze the arrays again, since they come out of a pickle writeable."""
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{len(value)} values>" if isinstance(value, np.ndarray | list) else f"{name}={value!r}"
            for name, value in self.fields().items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def fields(self) -> dict[str, Any]:
        """The fields by name, in the order of a table's columns."""
        return dict.fromkeys(self.leading) | vars(self)

    def record(self) -> Record:
        """The fields as values that `json.dumps` takes in strict mode."""
        items = self.fields().items()
        return {name: plain(value) for name, value in items if value is not None or name not in OCCASIONAL}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """The inverse of `record`. Keys that are no field are ignored."""
        values = {}
        for item in fields(cls):
            value = record.get(item.name)
            if item.name in ("witness", "outputs") and value is not None:
                values[item.name] = np.array(value, np.float64)
            elif value is not None:
                values[item.name] = value
        return cls(**values)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SampleResult(Result):
    """An answer about one sample. `witness` is a flat input that was replayed in onnxruntime.

    `parameters` are those of the deformation that gives the witness. `note` qualifies the witness.
    """

    row: int = 0
    label: int | str | None = None
    predicted: int | str | None = None
    witness_label: int | str | None = None
    parameters: dict[str, float] | None = None
    note: str | None = None
    classes: list[dict[str, Any]] | None = None
    witness: Floats | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Certificate(SampleResult):
    """The answer of `certify`.

    In a sweep, `interval` is the part of the range that it speaks of, and `robustness` the share of the
    correctly classified samples that hold there.
    """

    leading = ("row", "label", "predicted", "status")

    status: Literal["holds", "violated", "unknown", "misclassified"]
    interval: tuple[float, float] | None = None
    robustness: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Attack(SampleResult):
    """The answer of `attack`. No attack costs less than `lower`; `witness` costs `upper`.

    `changed` counts inputs, `ppi` is that as a percentage, and `tpc` is `changed` plus the L1 distance.
    """

    leading = ("row", "label", "predicted", "status", "lower", "upper", "changed", "tpc", "ppi")

    status: Literal["optimal", "bounded", "none", "unknown", "misclassified"]
    lower: float = inf
    upper: float = inf
    changed: int | None = None
    tpc: float | None = None
    ppi: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Verdict(Result):
    """The answer of `verify`. `sat` comes with a `witness` and the model's `outputs` there."""

    leading = ("onnx", "vnnlib", "status")

    status: Literal["sat", "unsat", "timeout", "unknown"]
    onnx: str = ""
    vnnlib: str = ""
    witness_label: int | str | None = None
    witness: Floats | None = None
    outputs: Floats | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class OutputBounds(Result):
    """The answer of `bounds` for one output, which stays within [`lower`, `upper`].

    `relaxations` holds the range that each incomplete method gives, for comparison.
    """

    leading = ("output", "status", "lower", "upper")

    status: Literal["optimal", "bounded"]
    output: int = 0
    lower: float = -inf
    upper: float = inf
    relaxations: dict[str, tuple[float, float]] = field(default_factory=dict)


def to_frame(results: Iterable[Result]) -> "DataFrame":
    """A row for each result and a column for each field. Witnesses stay arrays, and infinity stays."""
    import pandas as pd

    frame = pd.DataFrame([result.fields() for result in results])
    return frame.drop(columns=[name for name in OCCASIONAL if name in frame and frame[name].isna().all()])


def plain(value: Any) -> Any:
    """A value as the lists, dictionaries, strings, finite numbers and None of JSON."""
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
