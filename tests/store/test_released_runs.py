"""Runs that version 0.1.0 stored must still open and resume.

Version 0.1.0 wrote each file with the command below, from the inputs beside it. The last row was then
removed, which leaves the file as an interrupted run does. They must never be written again by later code.
"""

import shutil
from pathlib import Path

import pytest

from milpverify.cli import main
from milpverify.runs.report.stored import read_runs
from milpverify.store.files import read_rows
from milpverify.workers.local import LocalRunner

DIGITS = "digits.onnx digits.csv"

# For each file: its command, the statuses of its rows, and the status of the row that is missing.
RUNS = {
    "attack.csv": (f"attack {DIGITS} --minimize linf --rows 0:3", ["optimal"] * 2, "optimal"),
    "certify.tsv": (f"certify {DIGITS} --linf 0.023 --rows 0:3", ["holds", "violated"], "holds"),
    "sweep.jsonl": (f"certify {DIGITS} --rotate -4:4 --sweep 4 --rows 0:2", ["holds"] * 3, "holds"),
    "verify.ndjson": ("verify instances.csv", ["sat", "unsat"], "sat"),
    "scaling.csv": (
        "scaling digits.onnx --samples digits.csv --rows 0:3 --timeout 30",
        ["optimal"] * 2,
        "optimal",
    ),
    "crosscheck.jsonl": (
        f"crosscheck {DIGITS} --minimize linf --claims claims.csv",
        ["incomplete"] * 5,
        "incomplete",
    ),
    "crosscheck_verdicts.csv": (
        "crosscheck instances.csv --claims verdicts.csv",
        ["confirmed"] * 2,
        "confirmed",
    ),
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "data" / "release", tmp_path / "release"))


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_opens_whole(name):
    _, statuses, _ = RUNS[name]
    rows = list(read_rows(name))
    assert [row["status"] for row in rows] == statuses
    assert {(row["format"], row["versions"]["milpverify"]) for row in rows} == {("milpverify/1", "0.1.0")}
    (run,) = read_runs([Path(name)])
    assert len(run.solved) == len(statuses)
    assert main(["report", name, "--out", "report.html"]) == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert name in page and f"{statuses.count(statuses[0])} {statuses[0]}" in page


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_resumes_with_only_its_missing_row(name, monkeypatch):
    command, statuses, missing = RUNS[name]
    stored, started, start = list(read_rows(name)), [], LocalRunner.start

    def note_start(runner, number, *details):
        started.append(number)
        start(runner, number, *details)

    monkeypatch.setattr(LocalRunner, "start", note_start)
    assert main([*command.split(), "--workers", "1", "--out", name]) == 0
    *kept, added = read_rows(name)
    assert kept == stored
    assert (started, added["status"]) == ([len(statuses)], missing)
    assert main(["report", name, "--out", "report.html"]) == 0
