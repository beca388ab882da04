"""What another tool claims, and its verdicts on instances as tables and result files give them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from milpverify.errors import InputError
from milpverify.formats.competition import DECIDED, find_verdicts, listed_network, verdict_of
from milpverify.formats.headings import is_remark, pick
from milpverify.formats.instances import Instance, Listing, read_listing
from milpverify.formats.tables.names import key
from milpverify.formats.tables.rows import cells_of
from milpverify.formats.text import read_text
from milpverify.formats.vnnlib.reader import MAX_BYTES

TOOL_COLUMN = {"tool": ("tool", "peer", "verifier", "solver")}
WITNESS_COLUMN = {"witness": ("witness", "counterexample", "cex")}
_CATEGORY_COLUMN = {"category": ("category",)}
_VERDICT_NAMES = ("result", "verdict", "status", "answer", "claim", "expected")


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


class _Entry(NamedTuple):
    """A row of a table of verdicts.

    `files` are its two paths as `_parts` splits them. `alias` is NAME where it says `[('NAME', 'FILE')]`.
    """

    line: int
    fields: dict[str, str]
    verdict: str
    files: tuple[list[str], list[str]]
    alias: str | None


def read_verdicts(
    path: Path, instances: Sequence[Instance], counterexamples: Path | None = None
) -> tuple[list[Claim], int]:
    """The claims about these instances, and how many rows are about others.

    The table has a header, or is laid out as VNN-COMP's: category, network, property, time, result, time.
    """
    entries = list(_entries(path))
    claims, owners = [], dict[Path, tuple[int, str]]()
    for index, entry in _matched(path, entries, instances):
        place, tool = f"{path}: line {entry.line}", entry.fields["tool"]
        witness = named_witness(entry.fields, path, place)
        if witness is None and entry.verdict == "sat":
            witness = _counterexample(counterexamples or path.parent, entry, instances[index], place)
            if witness and owners.setdefault(witness, (index, tool)) != (index, tool):
                raise InputError(f"{place}: {witness.name} fits another row too; add a column 'witness'")
        claims.append(Claim(tool, index, entry.verdict, witness=witness))
    if counterexamples and not owners and any(c.kind == "sat" and not c.witness for c in claims):
        wanted = "[CATEGORY/]NETWORK_PROPERTY.counterexample"
        raise InputError(f"--counterexamples {counterexamples}: it holds no {wanted} for any sat claim")
    return claims, len(entries) - len(claims)


def read_result(path: Path) -> Claim | None:
    """The claim in one instance's result file or log, or None if no line of it is a verdict."""
    verdicts = find_verdicts(read_text(path, MAX_BYTES))
    if len(verdicts) > 1:
        raise InputError(f"{path}: it says both sat and unsat; give the answer for one instance")
    witness = path if verdicts == ["sat"] else None
    return Claim(stem(path), 0, verdicts[0], witness=witness) if verdicts else None


def named_witness(fields: Mapping[str, str], table: Path, place: str) -> Path | str | None:
    """What a row's column `witness` holds: the values themselves, or a file beside the table."""
    text = fields.get("witness")
    if text is None or text[0] in "[(":
        return text
    if not os.path.isfile(table.parent / text):
        raise InputError(f"{place}: there is no counterexample file {text[:200]!r}")
    return table.parent / text


def stem(path: str | Path) -> str:
    return _parts(path)[0]


def _entries(path: Path) -> Iterator[_Entry]:
    listing = read_listing(path, TOOL_COLUMN | WITNESS_COLUMN | _CATEGORY_COLUMN)
    columns = {"category": 0} | listing.columns | {"verdict": _verdict_column(path, listing)}
    for row in listing.rows:
        place, fields = f"{path}: line {row.line}", {"tool": stem(path)} | pick(row, columns)
        if (verdict := verdict_of(said := fields.get("verdict", "unknown"))) is None:
            raise InputError(f"{place}: {said[:40]!r} is not sat, unsat, timeout, unknown or error")
        alias, onnx = listed_network(fields["onnx"], place)
        yield _Entry(row.line, fields, verdict, (_parts(onnx), _parts(fields["vnnlib"])), alias)


def _verdict_column(path: Path, listing: Listing) -> int:
    """The column that is headed so, or else the one that holds verdicts. No other may disagree with it."""
    header, columns, rows = listing
    headed = [at for at, name in enumerate(header) if not is_remark(name) and "label" not in key(name)]
    candidates = headed if header else range(columns["vnnlib"] + 1, max(len(row.cells) for row in rows))
    verdicts = {at: [*map(verdict_of, cells_of(rows, at))] for at in candidates if at not in columns.values()}
    named = [at for name in _VERDICT_NAMES for at, heading in enumerate(header) if key(heading) == name]
    decided = [at for at, words in verdicts.items() if DECIDED.intersection(words)]
    found = named[:1] + decided or [at for at, words in verdicts.items() if words[0]][:1]
    if not found:
        raise InputError(f"{path}: expected rows with an .onnx, a .vnnlib and a result such as unsat")
    for other in (at for at in found[1:] if verdicts[at] != verdicts[found[0]]):
        both = " and ".join(repr(header[at][:40]) if header else str(at + 1) for at in (found[0], other))
        fix = "keep one, or give each tool its own rows and a column 'tool'"
        raise InputError(f"{path}: the columns {both} could each be the result; {fix}")
    return found[0]


def _matched(path: Path, entries: list[_Entry], instances: Sequence[Instance]) -> list[tuple[int, _Entry]]:
    """The rows that are about a listed instance, each with that instance's number."""
    by_names = defaultdict[tuple[str, str], dict[tuple[Path, Path], int]](dict)
    for index, each in enumerate(instances):
        by_names[stem(each.onnx), stem(each.vnnlib)].setdefault((each.onnx, each.vnnlib), index)
    groups, cause = defaultdict[tuple[int, str], list[tuple[int, _Entry]]](list), ""
    for entry in entries:
        namesakes = by_names[entry.files[0][0], entry.files[1][0]].values()
        fits = sorted((_fit(entry, instances[i]), i) for i in namesakes if _may_be(entry, instances[i]))
        if len(fits) > 1 and fits[-1][0] == fits[-2][0]:
            raise InputError(f"{path}: line {entry.line}: several instances have these names; add folders")
        if fits:
            groups[fits[-1][1], entry.fields["tool"]].append((fits[-1][0], entry))
        elif namesakes:
            cause = cause or f"; line {entry.line} has the file names of one, but in other folders"
    if not groups:
        raise InputError(f"{path}: none of its rows is about a listed instance{cause}")
    return [(index, entry) for (index, _), group in groups.items() for entry in _nearest(path, group)]


def _nearest(path: Path, group: Sequence[tuple[int, _Entry]]) -> Iterator[_Entry]:
    """Benchmarks reuse file names, so only the rows with the paths that fit an instance best are about it."""
    most, best = max(group, key=lambda pair: pair[0])
    for fit, entry in group:
        if all(map(_agree, entry.files, best.files)):
            yield entry
        elif fit == most:
            cause = f"lines {best.line} and {entry.line} name other folders, but fit the same instance"
            raise InputError(f"{path}: {cause}; give its folders in the list")


def _counterexample(folder: Path, entry: _Entry, instance: Instance, place: str) -> Path | None:
    """VNN-COMP keeps them as [YEAR_]CATEGORY/[FOLDER_]NETWORK_PROPERTY.counterexample[.gz].

    FOLDER is the one that the property lies in, where a benchmark has several.
    """
    category = stem(entry.fields.get("category", ""))[:200]
    dated = [at for at in folder.glob("20[0-9][0-9]_*") if at.name[5:] == category]
    if len(dated) > 1:
        raise InputError(f"{place}: several years of {category} are in {folder}; use --counterexamples DIR")
    prefixes = [f"{name}_" for name in entry.files[1][1:2] or [instance.vnnlib.parent.name]]
    files = (
        at / f"{prefix}{network}_{stem(instance.vnnlib)}.counterexample{end}"
        for at in (*dated, folder / category, folder)
        for prefix in (*prefixes, "")
        for network in filter(None, (stem(instance.onnx), entry.alias))
        for end in ("", ".gz")
    )
    return next(filter(os.path.isfile, files), None)


def _parts(path: str | Path) -> list[str]:
    """A path's parts from the last to the first, the last without its extension."""
    *folders, name = re.split(r"[/\\]", str(path))
    folders = [folder for folder in reversed(folders) if folder not in ("", ".", "..")]
    return [re.sub(r"(?i)(\.(onnx|vnnlib|csv|tsv|txt))?(\.gz)?$", "", name), *folders]


def _agree(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether one path is the end of the other."""
    return all(map(str.__eq__, first, second))


def _may_be(entry: _Entry, instance: Instance) -> bool:
    """Whether a row agrees with the folders in the list. Of an absolute path only the last counts."""
    listed = (_parts(name)[: 2 if PureWindowsPath(name).root else None] for name in instance.names)
    return all(map(_agree, entry.files, listed))


def _fit(entry: _Entry, instance: Instance) -> int:
    """How many trailing parts of the two paths agree."""
    pairs = zip(entry.files, (instance.onnx.absolute(), instance.vnnlib.absolute()), strict=True)
    return sum(len(list(takewhile(bool, map(str.__eq__, name, _parts(path))))) for name, path in pairs)
