import csv
import errno
import hashlib
import math
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milpverify.errors import InputError
from milpverify.store import rowfile
from milpverify.store.files import Store, digest, read_rows
from milpverify.store.rows import Delimited
from milpverify.workers.execute import execute
from tests.toy_jobs import RUN, Toy, echoes

DATA = Path(__file__).parents[1] / "data"
NAMES = ["=1+1", "+1", "-1", "@a", " =1", "\t=1", "<script>", "'a", '"a"', "a,b", "a\nb", "007", "7", "1e5"]
NAMES += ["", "None", "NA", "true", "[1]", "größe", "\x1b[31m", "\ud800"]


@pytest.fixture(params=["results.csv", "results.tsv", "results.jsonl"])
def out(request, tmp_path):
    return tmp_path / request.param


def frame(path):
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True)
    return pd.read_table(path) if path.suffix == ".tsv" else pd.read_csv(path)


def record(row, status="optimal", **more):
    return {"row": row, "status": status, **more}


def fill(path, records, timeout=10.0, run=RUN):
    with Store(path, run) as store:
        for each in records:
            store.add(each["row"], each, timeout, 2)


def present(found):
    return {name: value for name, value in found.items() if value is not None}


def test_rows_come_back_exactly_and_in_order(out):
    witness = np.random.default_rng(0).normal(size=20_000).tolist()
    records = [record(2), record(0, witness=witness, parameters={"rotate": -1.5}), record(1, lower=-1e-300)]
    fill(out, records)
    with Store(out, RUN) as store:
        assert [present(store.find(each["row"], 10.0)) for each in records] == records
        assert store.find(3, 10.0) is None
    table = frame(out)
    assert table.row.tolist() == [0, 1, 2]
    assert list(out.parent.iterdir()) == [out]
    assert {"query", "hashes", "workers", "versions", "format"} <= set(table)


def test_each_row_is_readable_as_soon_as_it_is_added(out):
    with Store(out, RUN) as store:
        for row in range(3):
            store.add(row, record(row), 1.0, 1)
            assert len(frame(out)) == row + 1


def test_names_round_trip(out):
    labels = [*NAMES, 7, -1, 1.5, True]
    fill(out, [record(row, label=label) for row, label in enumerate(labels)])
    assert [repr(row["label"]) for row in read_rows(out)] == list(map(repr, labels))


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    fill(tmp_path / "r.csv", [record(row, label=label) for row, label in enumerate(NAMES)])
    with (tmp_path / "r.csv").open(encoding="utf-8", newline="") as file:
        cells = dict(zip(NAMES, (row["label"] for row in csv.DictReader(file)), strict=True))
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells.values())
    assert [cells[name] for name in ("=1+1", "<script>", "007", "7")] == ["'=1+1", "<script>", "'007", "7"]
    assert pd.read_csv(tmp_path / "r.csv").label.notna().all()


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text() | st.text("=-'\"[{ 01.eE,;") | st.integers() | st.floats(allow_nan=False))
def test_any_value_survives_a_cell(value):
    layout = Delimited(",", ("label", "text_fields"))
    line = layout.line(layout.cells({"label": value}))
    assert line.count(b"\n") == 1
    assert repr(layout.read(line)["label"]) == repr(value)


def test_only_a_longer_timeout_retries_and_only_undecided_rows(out):
    statuses = ["optimal", "bounded", "unknown", "timeout", "none"]
    fill(out, [record(row, status) for row, status in enumerate(statuses)])
    with Store(out, RUN) as store:
        for timeout, retried in [(5.0, []), (10.0, []), (11.0, [1, 2, 3]), (math.inf, [1, 2, 3])]:
            assert [row for row in range(5) if store.find(row, timeout) is None] == retried


def test_retried_rows_are_never_doubled_or_lost(out, tmp_path):
    fill(out, [record(0, "bounded", lower=0.1), record(1, "bounded", lower=0.1), record(2)])
    with Store(out, RUN) as store:
        store.add(0, record(0, upper=0.2), 20.0, 1)
        store.add(1, record(1, "bounded", reason="worker lost: out of memory"), 20.0, 1)
        assert frame(out).row.tolist() == [0, 1, 2]
        killed = Path(shutil.copytree(tmp_path, tmp_path / "killed")) / out.name
    assert [row["status"] for row in read_rows(killed)] == ["optimal", "bounded", "optimal"]
    fill(killed, [])
    assert killed.read_bytes() == out.read_bytes()
    assert frame(out).status.tolist() == ["optimal", "bounded", "optimal"]
    assert frame(out).lower[1] == 0.1


def test_retried_rows_are_merged_after_ctrl_c(out):
    fill(out, [record(0, "bounded"), record(1, "bounded")])
    with pytest.raises(KeyboardInterrupt), Store(out, RUN) as store:
        store.add(1, record(1), 20.0, 1)
        raise KeyboardInterrupt
    assert frame(out).status.tolist() == ["bounded", "optimal"]


def test_file_cut_at_any_byte_of_its_last_line_resumes(out):
    records = [record(row, label='größe, "x"', witness=[0.125, 2.0]) for row in range(2)]
    fill(out, records)
    whole = out.read_bytes()
    last = whole.rindex(b"\n", 0, -1) + 1
    for length in [*range(last, len(whole), 11), *range(len(whole) - 5, len(whole))]:
        out.write_bytes(whole[:length])
        with Store(out, RUN) as store:
            assert store.find(0, 10.0)
            if store.find(1, 10.0) is None:
                store.add(1, records[1], 10.0, 2)
        assert out.read_bytes() == whole


def test_resumed_run_solves_only_what_is_missing(out):
    first = list(execute(Toy(), echoes(5), 1, store=Store(out, RUN)))
    out.write_bytes(out.read_bytes()[:-40])
    tasks = [(row, "raise", KeyError()) for row in range(4)] + echoes(5)[4:]
    assert list(execute(Toy(), tasks, 1, store=Store(out, RUN))) == first
    assert frame(out).found.tolist() == [row["found"] for row in first]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "certify"}, "of 'attack', not 'certify'"),
        ({"inputs": {"network": "other", "samples": "s"}}, "different network"),
        ({"inputs": {"network": "n", "samples": "other"}}, "different samples"),
        ({"query": {"minimize": "l2"}}, "minimize was 'linf', not 'l2'"),
        ({"query": {"minimize": "linf", "target": 0}}, "target was None, not 0"),
    ],
)
def test_another_run_is_refused(out, change, message):
    fill(out, [record(0)])
    before = out.read_bytes()
    with pytest.raises(InputError, match=message):
        fill(out, [record(1)], run=replace(RUN, **change))
    assert out.read_bytes() == before
    fill(out, [record(1)], run=replace(RUN, name="the same network, renamed"))


@pytest.mark.parametrize("content", [b"x0,x1\n1,2\n", b"one line", b'{"a": 1}\n', b"\xff\xfe\x00", b"\n"])
def test_foreign_file_is_left_alone(out, content):
    out.write_bytes(content)
    with pytest.raises(InputError, match="not a results file"):
        fill(out, [record(0)])
    assert out.read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"milpverify/1", b"milpverify/2", "newer milpverify"), (b"optimal", b"opti\nmal", "line . is damaged")],
)
def test_newer_or_damaged_file_is_left_alone(out, old, new, message):
    fill(out, [record(0), record(1)])
    out.write_bytes(before := out.read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        fill(out, [record(2)])
    assert out.read_bytes() == before


@pytest.mark.parametrize("ending", [b"", b"\r", b","])
def test_rows_run_together_are_not_taken_for_a_cut_line(out, ending):
    fill(out, [record(0), record(1)])
    out.write_bytes(before := ending.join(out.read_bytes().rsplit(b"\n", 2)))
    with pytest.raises(InputError, match="is damaged"):
        fill(out, [record(2)])
    assert out.read_bytes() == before


def test_file_saved_again_on_windows_resumes(out):
    fill(out, [record(0), record(1)])
    out.write_bytes(b"\xef\xbb\xbf" + out.read_bytes().replace(b"\n", b"\r\n\r\n"))
    fill(out, [record(2)])
    assert [row["row"] for row in read_rows(out)] == [0, 1, 2]


def test_bad_places(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name, message in [("r.xlsx", ".csv, .tsv or"), ("no/r.csv", "no folder"), ("folder.csv", "regular")]:
        with pytest.raises(InputError, match=message):
            fill(tmp_path / name, [record(0)])


def test_second_writer_is_refused_under_any_name(out):
    link = out.with_stem("link")
    link.symlink_to(out)
    with Store(out, RUN), pytest.raises(InputError, match="another run is writing"):
        fill(link, [record(0)])
    fill(link, [record(0)])
    assert link.is_symlink() and len(frame(out)) == 1


def test_full_disk_gives_one_line_and_loses_nothing(out, monkeypatch):
    def half(file, data):
        file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    list(execute(Toy(), echoes(2), 1, store=Store(out, RUN)))
    before = out.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left") as caught:
        patch.setattr(rowfile, "write_all", half)
        list(execute(Toy(), echoes(4), 1, store=Store(out, RUN)))
    assert "\n" not in str(caught.value) and out.name in str(caught.value)
    assert out.read_bytes() == before
    list(execute(Toy(), echoes(4), 1, store=Store(out, RUN)))
    assert frame(out).row.tolist() == [0, 1, 2, 3]


def test_digest_tells_inputs_apart(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert digest(tmp_path / "file") == digest(b"abc") == hashlib.sha256(b"abc").hexdigest()
    table = np.arange(6.0).reshape(2, 3)
    assert digest(table) == digest(np.asfortranarray(table))
    inputs = [(table,), (table.reshape(3, 2),), (table, None), (table, ["1", "2"]), (table, [1, 2])]
    inputs += [(b"ab", b"c"), (b"a", b"bc"), (np.empty((0, 3)),)]
    assert len({digest(*parts) for parts in inputs}) == len(inputs)


@pytest.mark.parametrize("name", ["results_v1.csv", "results_v1.jsonl"])
def test_version_1_always_opens(name, tmp_path):
    path = Path(shutil.copy(DATA / name, tmp_path))
    rows = list(read_rows(path))
    assert [(row["label"], row["status"]) for row in rows] == [
        ("=1+1", "optimal"),
        ("<script>", "bounded"),
        ("7", "misclassified"),
    ]
    assert rows[0]["witness"] == [1.0, 0.0, -0.875, 0.0, 1.0, 0.125]
    fill(path, [record(3)])
    assert frame(path).row.tolist() == [0, 1, 2, 3]
