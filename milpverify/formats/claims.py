"""What other tools claim: verdicts on instances, radii and distances for samples, and output bounds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import inf
from pathlib import Path

from milpverify.errors import InputError
from milpverify.formats.competition import find_verdict, verdict_of
from milpverify.formats.instances import FILE_COLUMNS, Instance, find_file_columns
from milpverify.formats.tables.records import find_columns, pick, read_records
from milpverify.formats.tables.rows import Row, number
from milpverify.formats.tables.vectors import HIGH_NAMES, LOW_NAMES
from milpverify.formats.text import read_text
from milpverify.formats.vnnlib.reader import MAX_BYTES

_TOOL = {"tool": ("tool", "peer", "verifier", "solver")}
_WITNESS = {"witness": ("witness", "counterexample", "cex")}
_VERDICT = {"verdict": ("result", "verdict", "status", "answer", "claim", "expected")}
_DISTANCES = {
    "radius": ("radius", "radii", "certifiedradius", "certified", "epsilon", "eps"),
    "lower": tuple(name for name in LOW_NAMES if name != "minimum"),
    "distance": ("distance", "attackdistance", "adversarialdistance", "attack", *HIGH_NAMES),
    "minimum": ("minimum", "optimum", "exact"),
}


@dataclass(frozen=True)
class Claim:
    """What `tool` says of an instance, a row or an output, which is number `subject`.

    `kind` is a verdict, or else says what `value` is. `witness` is a file, or the text of one.
    """

    tool: str
    subject: int
    kind: str
    value: float | None = None
    witness: Path | str | None = None


def read_verdicts(
    path: Path, instances: Sequence[Instance], counterexamples: Path | None = None
) -> tuple[list[Claim], int]:
    """The claims about these instances, and how many rows are about others.

    The table has a header, or is laid out as VNN-COMP's: category, network, property, time, result, time.
    """
    columns, rows = find_columns(read_records(path), FILE_COLUMNS | _VERDICT | _TOOL | _WITNESS, 2)
    if not FILE_COLUMNS.keys() <= columns.keys():
        columns, rows = find_file_columns(rows)
    if rows and "verdict" not in columns:
        after = [c for c, cell in enumerate(rows[0].cells) if c > columns["vnnlib"] and verdict_of(cell)]
        columns |= {"verdict": after[0]} if after else {}
    if not rows or "verdict" not in columns:
        raise InputError(
            f"{path}: expected rows with an ONNX file, a VNN-LIB file and a result such as unsat"
        )
    by_names = defaultdict(list)
    for index, instance in enumerate(instances):
        by_names[_parts(instance.onnx)[0], _parts(instance.vnnlib)[0]].append(index)
    matched: dict[tuple[int, str], list[tuple[int, Claim]]] = defaultdict(list)
    for row in rows:
        place, fields = f"{path}: line {row.line}", pick(row, columns)
        verdict = verdict_of(fields.get("verdict", "unknown"))
        if verdict is None:
            raise InputError(
                f"{place}: {fields['verdict'][:40]!r} is not sat, unsat, timeout, unknown or error"
            )
        names = _parts(fields.get("onnx", "")), _parts(fields.get("vnnlib", ""))
        fits = {
            instances[i]: (_fit(names, instances[i]), i) for i in by_names[names[0][0], names[1][0]][::-1]
        }
        if not fits:
            continue
        (fit, index), *others = sorted(fits.values(), key=lambda pair: (-pair[0], pair[1]))
        if any(f == fit and instances[i].names != instances[index].names for f, i in others):
            raise InputError(f"{place}: several instances have these file names; give their folders too")
        witness = _witness(fields, path, place)
        if witness is None and verdict == "sat":
            witness = _counterexample(counterexamples or path.parent, row.cells[0], instances[index])
        tool = fields.get("tool", _stem(path))
        matched[index, tool].append((fit, Claim(tool, index, verdict, witness=witness)))
    # Benchmarks reuse file names, so of one tool's rows only those that fit an instance best are about it.
    claims = [claim for each in matched.values() for fit, claim in each if fit == max(f for f, _ in each)]
    if not claims:
        raise InputError(f"{path}: none of its rows is about a listed instance")
    return claims, len(rows) - len(claims)


def read_result(path: Path) -> Claim | None:
    """The claim in one instance's result file or log, or None if no line of it is a verdict."""
    verdict = find_verdict(read_text(path, MAX_BYTES))
    return (
        None
        if verdict is None
        else Claim(_stem(path), 0, verdict, witness=path if verdict == "sat" else None)
    )


def read_distances(path: Path, samples: int, network: str, cost: str) -> tuple[list[Claim], int]:
    """Claims of the kinds radius, lower and distance, and how many rows are about other networks or costs.

    A `minimum` is both of the last two. Without a header the numbers are radii.
    """
    names = _DISTANCES | _TOOL | _WITNESS | {"onnx": ("onnx", "net"), "cost": ("cost", "minimize")}
    names["row"] = ("row", "sample", "index", "idx", "id", "image", "unnamed0")
    claims, others = [], 0
    for place, row, fields in _numbered(path, names, tuple(_DISTANCES), ("radius",), "row", samples):
        if (
            _stem(fields.get("onnx", network)) != _stem(network)
            or fields.get("cost", cost).casefold() != cost
        ):
            others += 1
            continue
        tool = fields.get("tool", _stem(path))
        for column, value in _values(place, fields, tuple(_DISTANCES)):
            if value < 0:
                raise InputError(
                    f"{place}: the {column} {value:g} is negative; leave it empty to claim nothing"
                )
            for kind in ("lower", "distance") if column == "minimum" else (column,):
                witness = _witness(fields, path, place) if kind == "distance" else None
                claims.append(Claim(tool, row, kind, value, witness))
    if not claims:
        raise InputError(f"{path}: it claims no radius or distance for {_stem(network)} under {cost}")
    return claims, others


def read_output_bounds(path: Path, outputs: int) -> list[Claim]:
    """Claims of the kinds lower and upper. Without a header the last two columns are those."""
    names = {"lower": LOW_NAMES, "upper": HIGH_NAMES, "output": ("output", "index", "neuron", "y")} | _TOOL
    ends = ("lower", "upper")
    claims = [
        Claim(fields.get("tool", _stem(path)), output, kind, value)
        for place, output, fields in _numbered(path, names, ends, ends, "output", outputs)
        for kind, value in _values(place, fields, ends)
        if value != (-inf if kind == "lower" else inf)
    ]
    if not claims:
        raise InputError(f"{path}: it claims no finite bound")
    return claims


def _numbered(
    path: Path,
    names: Mapping[str, Sequence[str]],
    measures: Sequence[str],
    bare: Sequence[str],
    subject: str,
    count: int,
) -> Iterator[tuple[str, int, dict[str, str]]]:
    """Each row's place, subject and fields. Without a column of subjects, the rows count them."""
    table = read_records(path)
    header = {field: names[field] for field in measures}
    found, rows = find_columns(table, header, 1)
    if found:
        top = next(row for row in table if find_columns([row], header, 1)[0])
        columns, _ = find_columns([top], names, 1)
        if not top.cells[0]:
            columns.setdefault(subject, 0)
        for row in rows:
            if any(number(cell) is not None for cell in row.cells[len(top.cells) :]):
                raise InputError(f"{path}: line {row.line} has more numbers than the header has names")
    else:
        columns, rows = _bare_columns(path, rows, bare, subject)
    # An empty cell of a single column is an empty line, and skipping it would shift all later claims.
    start = top.line if found else rows[0].line - 1
    if subject not in columns and rows and rows[-1].line - start > len(rows) != count:
        raise InputError(
            f"{path}: it has empty lines and no column {subject!r}, so its rows cannot be placed"
        )
    for position, row in enumerate(rows):
        place, fields = f"{path}: line {row.line}", pick(row, columns)
        text = fields.get(subject, "") if subject in columns else str(position)
        index = number(re.sub(r"(?i)^y_?", "", text))
        if index is None or not 0 <= index < count or index % 1:
            raise InputError(
                f"{place}: there is no {subject} {text[:40]!r}; there are {count}, counted from 0"
            )
        yield place, int(index), fields


def _bare_columns(
    path: Path, rows: list[Row], bare: Sequence[str], subject: str
) -> tuple[dict[str, int], list[Row]]:
    above = list(takewhile(lambda row: number(row.cells[-1]) is None, rows))
    rows = rows[len(above) :]
    widths = {len(row.cells) for row in rows}
    unknown_header = above and {len(above[-1].cells)} == widths
    # "0,05" may be row 0 with radius 5, or a radius with a decimal comma.
    whole = widths == {2} and len(bare) == 1 and all(row.cells[1].isdigit() for row in rows)
    commas = whole and any(re.match(r"0\d", row.cells[1]) or len(row.cells[1]) > 3 for row in rows)
    repeated = whole and len({row.cells[0] for row in rows}) < len(rows)
    if unknown_header or commas or repeated or widths not in ({len(bare)}, {len(bare) + 1}):
        wanted = "radius or distance" if len(bare) == 1 else " and ".join(bare)
        raise InputError(f"{path}: head its columns {subject}, and {wanted}")
    return {field: column for column, field in enumerate([subject, *bare][-widths.pop() :])}, rows


def _values(place: str, fields: Mapping[str, str], measures: Sequence[str]) -> Iterator[tuple[str, float]]:
    """The numbers that a row claims. An empty cell or NaN claims nothing."""
    for name in measures:
        value = number(fields.get(name, "nan"))
        if value is None:
            raise InputError(f"{place}: the {name} {fields[name][:40]!r} is not a number")
        if value == value:
            yield name, value


def _witness(fields: Mapping[str, str], table: Path, place: str) -> Path | str | None:
    text = fields.get("witness")
    if text is None or text[0] in "[(":
        return text
    try:
        if (file := table.parent / text).is_file():
            return file
    except OSError:
        pass
    raise InputError(f"{place}: there is no counterexample file {text[:200]!r}")


def _counterexample(folder: Path, category: str, instance: Instance) -> Path | None:
    """VNN-COMP keeps them as CATEGORY/NETWORK_PROPERTY.counterexample.gz."""
    name = f"{_stem(instance.onnx)}_{_stem(instance.vnnlib)}.counterexample"
    folders = (folder / _parts(category)[0][:200], folder)
    return next(
        (file for at in folders for end in ("", ".gz") if (file := at / (name + end)).is_file()), None
    )


def _parts(path: str | Path) -> list[str]:
    """A path's parts from the last to the first, the last without its extension."""
    *folders, name = re.split(r"[/\\]", str(path))
    return [re.sub(r"(?i)(\.(onnx|vnnlib|csv|tsv|txt))?(\.gz)?$", "", name), *folders[::-1]]


def _stem(path: str | Path) -> str:
    return _parts(path)[0]


def _fit(names: tuple[list[str], list[str]], instance: Instance) -> int:
    """How many trailing parts of the two paths agree."""
    pairs = zip(names, (instance.onnx.absolute(), instance.vnnlib.absolute()), strict=True)
    return sum(len(list(takewhile(bool, map(str.__eq__, name, _parts(path))))) for name, path in pairs)
