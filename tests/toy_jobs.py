"""A job whose tasks misbehave on request, and a script that runs it as a user's program would."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from milpverify.errors import InputError
from milpverify.problem import Outcome
from milpverify.store.files import Run

ROOT = Path(__file__).resolve().parents[1]
RUN = Run("attack", {"minimize": "linf"}, {"network": "n", "samples": "s"}, "toy")
prepared = []


@dataclass(frozen=True)
class Toy:
    """A task is (row, action, argument)."""

    seconds: float = 60.0
    warm_up: float = 0.0
    cargo: object = None

    def prepare(self):
        time.sleep(self.warm_up)
        prepared.append(self.cargo)

    def solve(self, task, settings):
        row, action, argument = task
        settings.progress(Outcome(witness=np.array([0.5, row]), lower=0.25, upper=0.5))
        found = getattr(self, f"_{action}")(argument, settings)
        return {"row": row, "status": "optimal", "upper": row / 8, "found": found}

    def _echo(self, argument, settings):
        print("chatter on standard output", flush=True)
        return argument

    def _sleep(self, argument, settings):
        time.sleep(argument)

    def _gate(self, argument, settings):
        """Leave this process's id in a folder, and wait until that holds a file named `open`."""
        folder = Path(argument)
        if not (folder / "open").exists():
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            (folder / f"{os.getpid()}.pid").touch()
            wait_until((folder / "open").exists)
            helper.kill()
            helper.wait()

    def _compile(self, argument, settings):
        """Compile a kernel, slowly, and say whether any time is left."""
        import numba

        def slow():
            pass

        numba.extending.overload(slow)(lambda: time.sleep(argument) or (lambda: None))
        numba.njit(lambda: slow())()
        return settings.remaining > 0

    def _block(self, argument, settings):
        os.kill(os.getpid(), signal.SIGSTOP)

    def _signal(self, argument, settings):
        os.kill(os.getpid(), argument)

    def _raise(self, argument, settings):
        raise argument

    def _read(self, argument, settings):
        return [str(argument), argument.read_text()]

    def _look(self, argument, settings):
        from threadpoolctl import threadpool_info

        return {
            "pid": os.getpid(),
            "threads": settings.threads,
            "blas": sorted({pool["num_threads"] for pool in threadpool_info()}),
            "method": settings.method,
            "has_time": settings.remaining > 0,
            "same_cargo": sum(cargo is self.cargo for cargo in prepared),
        }

    def timeout(self, task):
        return self.seconds

    def salvage(self, task, outcome, seconds):
        known = {"lower": outcome.lower, "upper": outcome.upper, "reason": outcome.message}
        return {"row": task[0], "status": "unknown", **known}

    def key(self, task):
        return task[0]

    def record(self, task, result):
        return result

    def restore(self, task, record):
        return record


def echoes(count):
    return [(row, "echo", f"text {row}") for row in range(count)]


def gated(folder, count=8, gate=4):
    return [(row, "gate", str(folder)) if row == gate else (row, "echo", row) for row in range(count)]


def wait_until(condition, seconds=120):
    limit = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < limit, "gave up waiting"
        time.sleep(0.02)
    return found


def gatekeeper(folder):
    """The worker that is waiting at the gate."""
    return psutil.Process(int(wait_until(lambda: list(folder.glob("*.pid")))[0].stem))


def all_ended(processes):
    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def launch(folder, out, scheduler=None, **options):
    """Run the gated tasks from a script with no main guard."""
    script = folder / "script.py"
    script.write_text(
        f"from tests.toy_jobs import main\nmain({str(folder)!r}, {str(out)!r}, {scheduler!r})\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, script], env=environment, **pipes, **options)


def main(folder, out, scheduler):
    from milpverify.store.files import Store
    from milpverify.workers.execute import execute

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job inherits "ignore"
    try:
        for result in execute(Toy(), gated(folder), 2, scheduler, Store(out, RUN)):
            print(json.dumps(result), flush=True)
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        sys.exit(str(error))
