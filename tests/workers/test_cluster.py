import io
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import milpverify
from milpverify.errors import InputError
from milpverify.store.files import Store
from milpverify.workers.execute import execute
from tests.toy_jobs import ROOT, RUN, Toy, all_ended, echoes, gated, gatekeeper, launch, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """`dask scheduler` and `dask worker` on loopback, in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "address.json")
        file = folder / "address.json"
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "2", "--local-directory", ".")

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, **quiet))
        return self.processes[-1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.add_worker()
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_cluster_gives_the_local_answers(cluster):
    assert list(execute(Toy(), echoes(20), scheduler=cluster.address)) == list(execute(Toy(), echoes(20), 1))
    for process in cluster.processes:
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}


def test_real_commands_run_there_and_resume_at_home(cluster, tmp_path):
    net, samples, vnnlib = (ROOT / "examples" / f"digits.{kind}" for kind in ("onnx", "csv", "vnnlib"))
    query = {"minimize": "linf", "out": tmp_path / "results.csv"}
    there = milpverify.attack(net, samples, rows="0:2", scheduler=cluster.address, **query)
    resumed = milpverify.attack(net, samples, rows="0:3", **query)
    fresh = milpverify.attack(net, samples, rows="0:3", minimize="linf")
    assert resumed.seconds[:2].tolist() == there.seconds.tolist()
    assert resumed.status.tolist() == fresh.status.tolist()
    assert resumed.upper.tolist() == pytest.approx(fresh.upper.tolist(), rel=2e-4)
    remote = milpverify.verify(net, vnnlib, scheduler=cluster.address)
    assert (remote.status, remote.vnnlib) == (milpverify.verify(net, vnnlib).status, str(vnnlib))


def test_files_travel_with_their_task(cluster, tmp_path):
    (tmp_path / "a.vnnlib").write_text("content")
    (result,) = execute(Toy(), [(0, "read", tmp_path / "a.vnnlib")], scheduler=cluster.address)
    copy, text = Path(result["found"][0]), result["found"][1]
    assert (text, copy.name) == ("content", "a.vnnlib")
    assert copy.is_relative_to(cluster.folder) and not copy.exists()


def test_deadlines_crashes_and_bad_input_are_as_at_home(cluster):
    tasks = [(0, "sleep", 600), (1, "signal", signal.SIGKILL), (2, "echo", 2)]
    late, crashed, fine = execute(Toy(seconds=0.5), tasks, scheduler=cluster.address)
    assert (late["reason"], late["lower"]) == ("time limit reached", 0.25)
    assert crashed["reason"].startswith("worker lost: ") and fine["found"] == 2
    with pytest.raises(InputError, match="^wrong$"):
        list(execute(Toy(), [(0, "raise", InputError("wrong"))], scheduler=cluster.address))


def test_ctrl_c_stops_the_remote_task_and_shows_its_incumbent(cluster, tmp_path):
    out = tmp_path / "results.csv"
    run = launch(tmp_path, out, cluster.address)
    solver = gatekeeper(tmp_path)
    wait_until(lambda: out.exists() and out.read_text().count("\n") == 8)
    time.sleep(1)  # the task's progress has to cross the scheduler
    run.send_signal(signal.SIGINT)
    printed, errors = run.communicate()
    assert (run.returncode, after_joining(errors, cluster)) == (130, "")
    assert json.loads(printed.splitlines()[4])["reason"] == "interrupted"
    wait_until(lambda: all_ended([solver]), 30)


def test_killed_cluster_worker_loses_nothing(cluster, tmp_path):
    out = tmp_path / "results.csv"
    run = launch(tmp_path, out, cluster.address)
    solver = gatekeeper(tmp_path)
    solver.parent().kill()
    wait_until(lambda: all_ended([solver]), 30)
    (tmp_path / "open").touch()
    cluster.add_worker()
    printed, _ = run.communicate()
    calm = list(execute(Toy(), gated(tmp_path), 1))
    assert [json.loads(line) for line in printed.splitlines()] == calm
    assert pd.read_csv(out).row.tolist() == list(range(8))


def after_joining(errors, cluster):
    """A run may connect before its worker does, and rightly says so."""
    return errors.removeprefix(f"--scheduler {cluster.address}: waiting for workers to join\n")


def test_lost_scheduler_gives_one_line_and_the_run_resumes_at_home(cluster, tmp_path):
    out = tmp_path / "results.csv"
    run = launch(tmp_path, out, cluster.address)
    gatekeeper(tmp_path)
    cluster.scheduler.kill()
    _, errors = run.communicate()
    errors = after_joining(errors, cluster)
    assert errors.startswith(f"--scheduler {cluster.address}: the cluster failed") and errors.count("\n") == 1
    (tmp_path / "open").touch()
    list(execute(Toy(), gated(tmp_path), 1, store=Store(out, RUN)))
    assert pd.read_csv(out).status.tolist() == ["optimal"] * 8


def test_dask_logs_again_after_a_lost_scheduler(tmp_path, monkeypatch):
    logger, log, own = logging.getLogger("distributed"), io.StringIO(), Cluster(tmp_path)
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(log)])

    def tasks():
        own.scheduler.kill()
        own.scheduler.wait()
        yield from echoes(1)

    with pytest.raises(InputError, match="the cluster failed"):
        list(execute(Toy(), tasks(), scheduler=own.address))
    logger.error("heard again")
    assert log.getvalue() == "heard again\n"


def test_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr("milpverify.workers.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no dask scheduler answers"):
            list(execute(Toy(), echoes(1), scheduler=f"127.0.0.1:{closed.getsockname()[1]}"))


def test_dask_that_is_not_installed(monkeypatch):
    monkeypatch.delitem(sys.modules, "milpverify.workers.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"milpverify\[cluster\]"):
        list(execute(Toy(), echoes(1), scheduler="never used"))
