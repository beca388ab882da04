"""Tables of claimed numbers: radii and distances for samples, and bounds on outputs.

A column that is not understood is refused, because it may say what the numbers are about.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields as dataclass_fields
from itertools import takewhile
from math import inf
from pathlib import Path
from typing import NamedTuple

from milpverify.contours.deformations import DEFORMATION_COSTS
from milpverify.errors import InputError
from milpverify.formats import headings
from milpverify.formats.claims import TOOL_COLUMN, WITNESS_COLUMN, Claim, named_witness, stem
from milpverify.formats.competition import verdict_of
from milpverify.formats.headings import Spellings, pick
from milpverify.formats.instances import FILE_COLUMNS
from milpverify.formats.tables.names import key
from milpverify.formats.tables.rows import TextRow, cells_of, number
from milpverify.regions import COSTS
from milpverify.results import Attack, OutputBounds

_LOWER = ("lower", "low", "lo", "lb", "lowerbound", "min")
_UPPER = ("upper", "high", "hi", "ub", "upperbound")
_SUCCESS = ("", "ok", "done", "success", "true", "yes", "1", "optimal", "certified")
_RESCALED = re.compile(r"[%\d∞]|inf|rad|log|percent")
"""A unit in a heading that changes what its numbers mean, such as `(%)`, `(/255)` or another norm."""


class _Form(NamedTuple):
    """One kind of table, whose rows are each about a `subject`.

    `measures` are the columns of claimed numbers, and `others` say whose claim it is and what about.
    `harmless` headings are passed over. `bare` are the measures that a table without a header holds.
    """

    subject: str
    measures: Spellings
    others: Spellings
    harmless: Sequence[str]
    bare: Sequence[str]


_DISTANCES = _Form(
    subject="row",
    measures={
        "radius": ("radius", "radii", "certifiedradius", "certified", "epsilon", "eps"),
        "lower": _LOWER,
        "distance": ("distance", "attackdistance", "adversarialdistance", "attack", *_UPPER),
        "minimum": ("minimum", "optimum", "exact"),
    },
    others={
        "row": ("row", "sample", "index", "idx", "id", "image"),
        "onnx": FILE_COLUMNS["onnx"],
        "cost": ("cost", "minimize", "norm"),
        "status": ("status", "result", "verdict"),
        "query": ("query",),
        **TOOL_COLUMN,
        **WITNESS_COLUMN,
    },
    harmless=[key(field.name) for field in dataclass_fields(Attack)]
    + ["truelabel", "predict", "prediction", "pred", "correct"],
    bare=("radius",),
)
_BOUNDS = _Form(
    subject="output",
    measures={"lower": (*_LOWER, "minimum"), "upper": (*_UPPER, "max", "maximum")},
    others={"output": ("output", "index", "idx", "y"), **FILE_COLUMNS, **TOOL_COLUMN},
    harmless=[key(field.name) for field in dataclass_fields(OutputBounds)],
    bare=("lower", "upper"),
)


def read_distances(
    path: Path, samples: int, chosen: Sequence[int], network: str, cost: str
) -> tuple[list[Claim], int]:
    """Claims of the kinds radius, lower and distance, and how many rows are about other networks or costs.

    A `minimum` is both of the last two. Without a header the numbers are radii.
    """
    columns, rows = _read(path, _DISTANCES, samples, cost)
    own = [row for row in rows if _is_about(pick(row, columns), onnx=network)]
    own = [row for row in own if _cost_of(pick(row, columns), f"{path}: line {row.line}") in (None, cost)]
    if "row" not in columns and len(own) < samples and list(chosen) != list(range(len(chosen))):
        raise InputError(f"{path}: its rows may count all samples or only --rows; add a column 'row'")
    claims = []
    for place, row, fields in _numbered(path, columns, own, "row", samples):
        values = dict(_values(place, fields, _DISTANCES))
        status = fields.get("status", "")
        if values.get("radius") and key(status) not in _SUCCESS and verdict_of(status) != "unsat":
            raise InputError(f"{place}: a radius beside {status[:40]!r} may not be certified; empty it")
        if "witness" in fields and not values.keys() & {"distance", "minimum"}:
            raise InputError(f"{place}: a witness needs the distance that is claimed for it")
        for column, value in values.items():
            if value < 0:
                raise InputError(f"{place}: the {column} {value:g} is negative; empty it to claim nothing")
            for kind in ("lower", "distance") if column == "minimum" else (column,):
                witness = named_witness(fields, path, place) if kind == "distance" else None
                claims.append(Claim(fields.get("tool", stem(path)), row, kind, value, witness))
    if not claims:
        raise InputError(f"{path}: it claims no radius or distance for {stem(network)} under {cost}")
    return claims, len(rows) - len(own)


def read_output_bounds(path: Path, outputs: int, network: str, vnnlib: str) -> tuple[list[Claim], int]:
    """Claims of the kinds lower and upper, and how many rows are about other networks or properties."""
    columns, rows = _read(path, _BOUNDS, outputs)
    own = [row for row in rows if _is_about(pick(row, columns), onnx=network, vnnlib=vnnlib)]
    if "output" not in columns and 0 < len(own) != outputs:
        raise _unplaced(path, f"{len(own)} rows for {outputs} outputs", "output")
    claims = [
        Claim(fields.get("tool", stem(path)), output, kind, value)
        for place, output, fields in _numbered(path, columns, own, "output", outputs)
        for kind, value in _values(place, fields, _BOUNDS)
        if value != (-inf if kind == "lower" else inf)
    ]
    if not claims:
        raise InputError(f"{path}: it claims no finite bound for {stem(network)} on {stem(vnnlib)}")
    return claims, len(rows) - len(own)


def _read(path: Path, form: _Form, count: int, cost: str = "") -> tuple[dict[str, int], list[TextRow]]:
    table = headings.read_records(path)
    top = headings.find_header(table, form.measures, 1)
    if top is None:
        columns, rows = _bare_columns(path, [row for row in table if not row.comment], form)
    else:
        rows = [row for row in table[top + 1 :] if not row.comment]
        columns = _find_columns(path, table[top].cells, rows, form, cost)
    for row in takewhile(lambda row: row not in rows[:1], table):
        if not row.comment and number(row.cells[0]) is not None:
            raise InputError(f"{path}: line {row.line} starts with a number, but stands above the table")
    # An empty cell of a single column is an empty line, and skipping it would shift all later claims.
    if form.subject not in columns and rows:
        start = rows[0].line - 1 if top is None or table[top].comment else table[top].line
        if rows[-1].line - start > len(rows) != count:
            raise _unplaced(path, "empty lines", form.subject)
    return columns, rows


def _find_columns(path: Path, head: list[str], rows: list[TextRow], form: _Form, cost: str) -> dict[str, int]:
    names, keys = {**form.measures, **form.others}, list(map(key, head))
    stored = {form.subject, "query", "hashes", "format"} <= set(keys)
    if stored:  # one of our own runs, whose column `network` describes a network and names no file
        names["onnx"] = ("onnx",)
    columns = headings.named_columns(path, head, rows, names)
    known = {*form.harmless, *(name for spellings in names.values() for name in spellings)}
    for at, heading in enumerate(head):
        if at == 0 and keys[at] in ("", "unnamed0"):
            columns.setdefault(form.subject, 0)
        elif not (stored or keys[at] in known or headings.is_remark(heading)) and any(cells_of(rows, at)):
            raise InputError(
                f"{path}: the column {heading[:40] or at + 1!r} is not understood; claims are headed "
                f"{form.subject}, {', '.join(form.measures)}, and a heading with 'note' in it is passed over"
            )
    for heading in (head[columns[name]] for name in form.measures if name in columns):
        if _RESCALED.search(unit := headings.unit_of(heading)) and _cost_named(unit) != cost:
            raise InputError(f"{path}: the unit of {heading[:40]!r} is not understood; give plain values")
    return columns


def _bare_columns(path: Path, rows: list[TextRow], form: _Form) -> tuple[dict[str, int], list[TextRow]]:
    above = list(takewhile(lambda row: number(row.cells[-1]) is None, rows))
    rows, bare = rows[len(above) :], form.bare
    widths = {len(row.cells) for row in rows}
    unknown_header = above and {len(above[-1].cells)} == widths
    # "0,05" may be row 0 with radius 5, or a radius with a decimal comma.
    whole = widths == {2} and len(bare) == 1 and all(row.cells[1].isdigit() for row in rows)
    commas = whole and any(re.match(r"0\d", row.cells[1]) or len(row.cells[1]) > 3 for row in rows)
    repeated = whole and len({row.cells[0] for row in rows}) < len(rows)
    if unknown_header or commas or repeated or widths not in ({len(bare)}, {len(bare) + 1}):
        wanted = "radius or distance" if len(bare) == 1 else " and ".join(bare)
        raise InputError(f"{path}: head its columns {form.subject}, and {wanted}")
    return {field: column for column, field in enumerate([form.subject, *bare][-widths.pop() :])}, rows


def _numbered(
    path: Path, columns: Mapping[str, int], rows: Sequence[TextRow], subject: str, count: int
) -> Iterator[tuple[str, int, dict[str, str]]]:
    """Each row's place, subject and fields. Without a column of subjects, the rows count them."""
    if subject not in columns and len({pick(row, columns).get("tool") for row in rows}) > 1:
        raise _unplaced(path, "several tools", subject)
    for position, row in enumerate(rows):
        place, fields = f"{path}: line {row.line}", pick(row, columns)
        text = fields.get(subject, "") if subject in columns else str(position)
        index = number(re.sub(r"(?i)^y_?", "", text) if subject == "output" else text)
        if index is None or not 0 <= index < count or index % 1:
            raise InputError(f"{place}: there is no {subject} {text[:40]!r}; they run from 0 to {count - 1}")
        yield place, int(index), fields


def _unplaced(path: Path, cause: str, subject: str) -> InputError:
    return InputError(f"{path}: it has {cause} and no column {subject!r}, so its rows cannot be placed")


def _is_about(fields: Mapping[str, str], **files: str) -> bool:
    return all(stem(fields.get(name, file)) == stem(file) for name, file in files.items())


def _cost_of(fields: Mapping[str, str], place: str) -> str | None:
    """The cost that a row names. Our own runs name theirs in the column `query`."""
    stored = re.search(r'"minimize": ?"([^"]+)"', fields.get("query", ""))
    text = fields.get("cost", stored[1] if stored else None)
    if text is not None and _cost_named(text) is None:
        raise InputError(f"{place}: {text[:40]!r} is not a cost that --minimize takes")
    return text and _cost_named(text)


def _cost_named(text: str) -> str | None:
    """A cost from its usual spellings, such as `L_inf`, `L∞`, `inf` or `2`."""
    name = key(re.sub("(?i)∞|infinity|infty", "inf", text.removesuffix(".0")))
    return next((cost for cost in (*COSTS, *DEFORMATION_COSTS) if key(cost) in (name, f"l{name}")), None)


def _values(place: str, fields: Mapping[str, str], form: _Form) -> Iterator[tuple[str, float]]:
    """The numbers that a row claims. An empty cell or NaN claims nothing."""
    for name in form.measures:
        value = number(fields.get(name, "nan"))
        if value is None:
            raise InputError(f"{place}: the {name} {fields[name][:40]!r} is not a number")
        if value == value:
            yield name, value
