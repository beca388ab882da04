"""Time every command and Python function on a small input and a large one, and two workers against one."""

import argparse
import contextlib
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import pandas as pd

import milpverify
from experiments import page, study
from experiments.journal import Journal
from experiments.processes import metered
from milpverify.records import Record
from milpverify.studies.scaling_networks import CLASSES, generate_network

EXAMPLES = Path(__file__).parents[1] / "examples"
LIMIT = 300  # seconds for one command
MODEL, BOX = "a 10 MB model", "3,072 inputs"

Job = tuple[str, str, str, Callable[[], object] | None]
"""A name, the size of its input, the command line, and the same job in Python."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        _write_inputs()
        for region in ("--linf 0.01", "--rotate 0:15"):  # Each compiles its kernels, if need be.
            _process(f"certify small.onnx 1.csv {region}")
        rows = [_timed(*job) for job in _jobs()]
        rows += _parallel("attack small.onnx 1000.csv --minimize l1 --rows 0:200", "200 rows")
    Journal(args.out, "commands").save(pd.DataFrame(rows), {})
    page.write(args.out)
    return 0


def _write_inputs() -> None:
    Path("small.onnx").write_bytes((EXAMPLES / "digits.onnx").read_bytes())
    Path("small.vnnlib").write_bytes((EXAMPLES / "digits.vnnlib").read_bytes())
    table, random = pd.read_csv(EXAMPLES / "digits.csv"), np.random.default_rng(0)
    for count in (1, 1000, 10_000):
        rows = table.iloc[np.arange(count) % len(table)].copy()
        rows.iloc[:, 1:] += random.normal(0, 0.003, rows.iloc[:, 1:].shape)
        rows.to_csv(f"{count}.csv", index=False, float_format="%.5f")
        claims = pd.DataFrame({"row": range(count), "radius": 0.001})
        claims.to_csv(f"claims{count}.csv", index=False)
        y, x = np.mgrid[-14:14, -14:14]
        np.save(f"images{count}.npy", np.hypot(x, y * random.uniform(1, 2, (count, 1, 1))) < 10)
    onnx.save(generate_network(2, 700, 3072), "large.onnx")
    centre = random.random(3072).astype(np.float32)
    np.save("large.npy", centre[None])
    label = int(milpverify.certify("large.onnx", centre, linf=0).predicted)
    goal = f"Y_{label} <= Y_{(label + 1) % CLASSES}"
    milpverify.export("large.onnx", centre, linf=0.001, goal=goal, out="large.vnnlib")


def _jobs() -> Iterator[Job]:
    yield "--help", "", "--help", None
    for name, size in (("small", "the example"), ("large", f"{MODEL}, {BOX}")):
        net, box, sample = f"{name}.onnx", f"{name}.vnnlib", "1.csv" if name == "small" else "large.npy"
        yield "inspect", size, f"inspect {net}", partial(milpverify.load, net)
        yield "verify", size, f"verify {net} {box}", partial(milpverify.verify, net, box)
        yield (
            "bounds --timeout 5",
            size,
            f"bounds {net} {box} --timeout 5",
            partial(milpverify.bounds, net, box, timeout=5),
        )
        export = partial(milpverify.export, net, sample, linf=0.001, out="python.mps")
        yield "export", size, f"export {net} {sample} --linf 0.001 --out query.mps", export
    for count in (1, 10_000):
        size, table = f"{count:,} of the example's rows", f"{count}.csv"
        certify = partial(milpverify.certify, "small.onnx", table)
        command = f"certify small.onnx {table}"
        yield "certify --linf", size, f"{command} --linf 0.01 --out run{table}", partial(certify, linf=0.01)
        yield "certify --rotate", size, f"{command} --rotate 0:15", partial(certify, rotate=(0, 15))
        report = partial(milpverify.write_report, f"run{table}", "python.html")
        yield "report", size, f"report run{table} --out report.html", report
        images = f"images{count}.npy"
        yield "contours", f"{count:,} of 28 × 28 images", f"contours {images} --out traced{table}", None
    for count in (1, 1000):
        size, table, claims = f"{count:,} of the example's rows", f"{count}.csv", f"claims{count}.csv"
        query = f"small.onnx {table} --minimize linf"
        yield (
            "attack",
            size,
            f"attack {query}",
            partial(milpverify.attack, "small.onnx", table, minimize="linf"),
        )
        check = partial(milpverify.crosscheck, "small.onnx", table, minimize="linf", claims=claims)
        yield "crosscheck", size, f"crosscheck {query} --claims {claims}", check
    for depth in (5, 500):
        scaling = partial(milpverify.scaling, widths=[10], depths=[depth], switching=0.01, rows="0:2")
        yield (
            "scaling",
            f"depth {depth}",
            f"scaling --widths 10 --depths {depth} --switching 0.01 --rows 0:2",
            scaling,
        )


def _process(line: str) -> Record:
    with metered() as meter:
        command = meter.command([sys.executable, "-m", "milpverify", *shlex.split(line)], LIMIT)
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode not in (0, 1):
            raise milpverify.InputError(f"milpverify {line} failed: {meter.output()[-200:].strip()}")
        usage = meter.usage()
    return {"command s": usage["process_seconds"], "peak MB": usage["memory_mb"]}


def _timed(name: str, size: str, line: str, call: Callable[[], object] | None) -> Record:
    row = {"job": name, "input": size} | _process(line)
    if call is not None:
        began = time.monotonic()
        call()
        row["Python s"] = time.monotonic() - began
    return row


def _parallel(line: str, size: str) -> list[Record]:
    """Two whole runs at once show how much a second core can give on this machine."""
    rows = [_timed(f"attack --workers {n}", size, f"{line} --workers {n}", None) for n in (1, 2)]
    with ThreadPoolExecutor(2) as threads:
        both = max(threads.map(_process, [f"{line} --workers 1"] * 2), key=lambda row: row["command s"])
    return [*rows, {"job": "attack --workers 1, twice at once", "input": size} | both]
