"""What a cross-check says of one claim, and what all kinds of cross-check share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from milpverify.api.jobs import SearchJob
from milpverify.arrays import Floats
from milpverify.formats.claims import Claim
from milpverify.formats.competition import find_witness
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.text import read_text
from milpverify.formats.vnnlib.reader import MAX_BYTES
from milpverify.records import Record
from milpverify.results import Result

Status: TypeAlias = Literal["confirmed", "unsound", "spurious", "incomplete", "undecided"]
Subject = TypeVar("Subject")

FAULTS = ("unsound", "spurious")

TIGHT = 1e-3
"""A true claim within this share of the exact value is confirmed: ten times our own default gap."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Check(Result):
    """The verdict on a claim. `ours` is the status of our own search, or None where none was needed.

    `witness` was replayed in onnxruntime, and every `unsound` has one.
    """

    status: Status
    tool: str
    claim: str
    ours: str | None = None
    witness: Floats | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class VerdictCheck(Check):
    """`tool_seconds` is the whole run of a tool that was started here."""

    leading = ("onnx", "vnnlib", "tool", "claim", "ours", "status")

    onnx: str
    vnnlib: str
    tool_seconds: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberCheck(Check):
    """`value` is claimed, and `lower` and `upper` are ours. A true claim leaves at least `left` unused."""

    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    left: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class DistanceCheck(NumberCheck):
    """`share` is the claim as a multiple of the exact minimum, where that is known."""

    leading = ("row", "tool", "claim", "value", "lower", "upper", "status", "left", "share")

    row: int
    share: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundCheck(NumberCheck):
    """`lower` and `upper` enclose the output."""

    leading = ("output", "tool", "claim", "value", "lower", "upper", "status", "left")

    output: int


class ClaimTask(NamedTuple, Generic[Subject]):
    """A claim and what it is about. A stored run knows it by `key`."""

    key: int
    claim: Claim
    subject: Subject


class CheckJob(SearchJob[ClaimTask[Subject], Check]):
    """A job that judges claims, and whose results are of the class `kind`."""

    kind: ClassVar[type[Check]]

    def restore(self, task: ClaimTask[Subject], record: Record) -> Check:
        return self.kind.from_record(record)


def in_order(claims: Sequence[Claim]) -> list[tuple[int, Claim]]:
    """The claims with their numbers, sorted by subject so that a worker solves each subject once."""
    return sorted(enumerate(claims), key=lambda pair: pair[1].subject)


def our_search(ours: Result) -> dict[str, Any]:
    """The fields of a check that come from our own answer."""
    names = ("seconds", "unstable", "binaries", "splits", "witness", "lower", "upper")
    return {name: getattr(ours, name) for name in names if hasattr(ours, name)} | {"ours": ours.status}


def witness_of(claim: Claim, size: int) -> Floats | None:
    """The input that a claim offers, which may be of the wrong size or hold NaN."""
    source = claim.witness
    if source is None or isinstance(source, str):
        return find_witness(source or "", size)
    if is_array_file(source):
        return as_floats(read_array(source, "X"), str(source)).ravel()
    return find_witness(read_text(source, MAX_BYTES), size)


def flaw_of(point: Floats, size: int) -> str | None:
    """Why a witness cannot even be run."""
    if len(point) == size and abs(point).max() < float("inf"):
        return None
    return f"its witness does not give one finite number for each of the {size} inputs"
