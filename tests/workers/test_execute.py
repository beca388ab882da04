import itertools
import json
import os
import signal

import pandas as pd
import psutil
import pytest

from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.problem import Settings
from milpverify.store.files import Store
from milpverify.workers import pool
from milpverify.workers.execute import RESULTS_AHEAD, execute
from milpverify.workers.parcels import NETWORKS_KEPT
from tests.toy_jobs import ROOT, RUN, Toy, all_ended, echoes, gated, gatekeeper, launch, wait_until

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def look(job=None, tasks=1, **options):
    return [row["found"] for row in execute(job or Toy(), [(0, "look", None)] * tasks, **options)]


def stored_rows(path):
    return path.read_text().count("\n") - 1 if path.exists() else 0


def test_results_come_in_task_order():
    tasks = [(0, "sleep", 0.2), *echoes(40)[1:]]
    results = list(execute(Toy(), tasks, workers=2))
    assert [(row["row"], row["found"]) for row in results] == [(0, None), *((r, a) for r, _, a in tasks[1:])]


def test_no_tasks_give_no_results():
    assert list(execute(Toy(), [])) == []


def test_tasks_are_read_only_a_bounded_way_ahead(tmp_path):
    read = itertools.count()

    def endless():
        yield 0, "gate", str(tmp_path)
        for row in read:
            if row == 2 * RESULTS_AHEAD - 1:
                (tmp_path / "open").touch()
            yield row, "sleep", 0

    results = execute(Toy(), endless(), workers=2)
    next(results)
    results.close()
    assert next(read) <= 2 * RESULTS_AHEAD + 8


@pytest.mark.parametrize(("tasks", "threads"), [(1, [3]), (2, [2, 1]), (3, [1, 1, 1])])
def test_spare_cores_go_to_the_tasks_and_never_to_blas(tasks, threads):
    seen = look(tasks=tasks, workers=3, settings=Settings(method="milp"))
    assert [each["threads"] for each in seen] == threads
    assert all(each["blas"] in ([], [1]) and each["method"] == "milp" for each in seen)


def test_worker_and_its_network_are_kept_between_calls():
    first, *others = (load_network(ROOT / "examples" / "digits.onnx") for _ in range(NETWORKS_KEPT + 1))
    seen = [look(Toy(cargo=first), workers=1)[0] for _ in range(3)]
    assert len({each["pid"] for each in seen}) == 1
    assert [each["same_cargo"] for each in seen] == [1, 2, 3]
    assert look(Toy(cargo=others), workers=1)
    assert look(Toy(cargo=first), workers=1)[0]["same_cargo"] == 1


def test_idle_workers_retire(monkeypatch):
    worker = psutil.Process(look(workers=1)[0]["pid"])
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.0)
    pool._retire()
    assert all_ended([worker])


def test_worker_that_died_while_idle_costs_nothing():
    psutil.Process(look(workers=1)[0]["pid"]).kill()
    assert [row["status"] for row in execute(Toy(), echoes(2), workers=1)] == ["optimal"] * 2


def test_warm_worker_follows_the_current_folder(tmp_path, monkeypatch):
    look(workers=1)
    (tmp_path / "note").write_text("here")
    monkeypatch.chdir(tmp_path)
    (result,) = execute(Toy(), [(0, "read", type(tmp_path)("note"))], workers=1)
    assert result["found"] == ["note", "here"]


def test_preparing_is_off_the_clock():
    assert look(Toy(seconds=0.3, warm_up=1.0), workers=1)[0]["has_time"]


def test_compiling_is_off_the_clock():
    (result,) = execute(Toy(seconds=0.5), [(0, "compile", 1.2)], workers=1)
    assert result["found"] is True


@posix
@pytest.mark.parametrize("stuck", [("sleep", 600), ("block", None)])
def test_overrun_is_stopped_with_its_bounds(stuck):
    late, after = execute(Toy(seconds=0.5), [(0, *stuck), (1, "echo", 1)], workers=1)
    assert late == {
        "row": 0,
        "status": "unknown",
        "lower": 0.25,
        "upper": 0.5,
        "reason": "time limit reached",
    }
    assert after["status"] == "optimal"


@posix
def test_each_crash_costs_one_row():
    faults = {
        1: ("signal", signal.SIGKILL, "SIGKILL, perhaps out of memory"),
        2: ("signal", signal.SIGTERM, "SIGTERM"),
        4: ("raise", MemoryError(), "out of memory"),
        5: ("raise", ZeroDivisionError("a\nbug"), "ZeroDivisionError at toy_jobs.py"),
    }
    tasks = [(row, *faults.get(row, ("echo", row))[:2]) for row in range(7)]
    results = list(execute(Toy(), tasks, workers=2))
    assert [row["row"] for row in results if row["status"] == "unknown"] == list(faults)
    for row, (_, _, cause) in faults.items():
        assert results[row]["reason"].startswith("worker lost: ") and cause in results[row]["reason"]
        assert results[row]["lower"] == 0.25


def test_bad_input_in_a_worker_is_raised_in_the_caller():
    with pytest.raises(InputError, match="^a.csv: wrong$"):
        list(execute(Toy(), [(0, "raise", InputError("a.csv: wrong"))]))


def test_local_run_opens_no_socket():
    worker = psutil.Process(look(workers=1)[0]["pid"])
    assert worker.net_connections("inet") == []


@pytest.fixture
def midway(tmp_path):
    """A run in another process that has stored every row but the one at the gate."""
    out = tmp_path / "results.csv"
    run = launch(tmp_path, out)
    worker = gatekeeper(tmp_path)
    wait_until(lambda: stored_rows(out) == 7)
    yield run, worker, psutil.Process(run.pid).children(recursive=True), out
    run.kill()
    run.communicate()


def assert_resumes_as_if_undisturbed(out):
    folder = out.parent
    (folder / "open").touch()
    calm = list(execute(Toy(), gated(folder), 1, store=Store(folder / "calm.csv", RUN)))
    only_the_gate = [task if task[1] == "gate" else (task[0], "raise", KeyError()) for task in gated(folder)]
    resumed = list(execute(Toy(), only_the_gate, 1, store=Store(out, RUN)))
    columns = list(calm[0])
    assert [{name: row[name] for name in columns} for row in resumed] == calm
    assert pd.read_csv(out)[columns].equals(pd.read_csv(folder / "calm.csv")[columns])


@posix
def test_killed_run_takes_its_workers_along_and_resumes(midway):
    run, _, descendants, out = midway
    assert len(descendants) == 3
    with pytest.raises(InputError, match="another run is writing"):
        list(execute(Toy(), echoes(1), store=Store(out, RUN)))
    run.kill()
    run.wait()
    wait_until(lambda: all_ended(descendants), 30)
    assert_resumes_as_if_undisturbed(out)


@posix
def test_killed_worker_costs_one_row_which_resuming_repairs(midway):
    run, worker, descendants, out = midway
    worker.kill()
    assert run.wait() == 0
    wait_until(lambda: all_ended(descendants), 30)
    assert pd.read_csv(out).status.tolist() == ["optimal"] * 4 + ["unknown"] + ["optimal"] * 3
    assert_resumes_as_if_undisturbed(out)


@posix
def test_ctrl_c_shows_the_incumbent_and_keeps_finished_rows(midway):
    run, _, descendants, out = midway
    run.send_signal(signal.SIGINT)
    printed, errors = run.communicate()
    rows = [json.loads(line) for line in printed.splitlines()]
    assert (run.returncode, errors) == (130, "")
    wait_until(lambda: all_ended(descendants), 30)
    assert [row["row"] for row in rows] == list(range(8))
    assert rows[4] == {"row": 4, "status": "unknown", "lower": 0.25, "upper": 0.5, "reason": "interrupted"}
    assert sorted(pd.read_csv(out).row) == [0, 1, 2, 3, 5, 6, 7]
    assert_resumes_as_if_undisturbed(out)
