"""Solving time against depth, width and unstable ReLUs, with stages of the search switched off or on."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from numbers import Integral
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import numpy as np

from milpverify.api.choices import flag
from milpverify.api.models import Model, load
from milpverify.api.options import FilePath, Indices, describe_settings, known, make_settings, number
from milpverify.api.queries import make_query
from milpverify.api.samples import Data, read_data
from milpverify.api.studies import Study, Task, plan
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.network.model import Network
from milpverify.problem import TIMED_OUT, Outcome, Settings
from milpverify.results import Attack, Record
from milpverify.store.files import PER_INPUT, UNDECIDED, Run, Store, digest
from milpverify.studies.scaling_networks import CALIBRATION_POINTS, generate_network
from milpverify.workers.execute import execute

if TYPE_CHECKING:
    from pandas import DataFrame

STAGES: dict[str, dict[str, Any]] = {
    "milp": {"method": "milp"},
    "interval": {"bounds": "interval", "conditioning": False, "splitting": False},
    "deeppoly": {"bounds": "deeppoly", "conditioning": False, "splitting": False},
    "crown": {"conditioning": False, "splitting": False},
    "conditioning": {"splitting": False},
    "splitting": {},
}
"""From `interval` on, each stage is the search up to and including its name. HiGHS finishes the job."""

WIDTHS, DEPTHS, ROWS = (10, 20), (2, 5, 10, 20), 5

MAX_DEPTH, MAX_WEIGHTS = 10_000, 50_000_000
"""Of one generated network and of all together. Far beyond exact solving, and within a few gigabytes."""

MAX_POINTS, MAX_VALUES = 1000, 5_000_000
"""The size of the table of random samples."""


class ScalingOptions(TypedDict, total=False):
    """The keywords of `scaling`. Each is the command-line option of the same name."""

    widths: Iterable[int]
    depths: Iterable[int]
    input_size: int
    switching: float
    seed: int
    samples: Data
    rows: Indices
    minimize: str
    input_range: Any
    stages: str | Iterable[str]
    timeout: float
    gap: float
    solver: str
    workers: int | None
    scheduler: str | None
    out: FilePath | None
    output: str | None


def scaling(*models: Model, **options: Unpack[ScalingOptions]) -> "DataFrame":
    """Time the minimal attack on each model, or without any on generated ones: a row for each solve.

    scaling(widths=[10, 20], depths=[50, 100], minimize="count+l1")
    scaling("small.onnx", "large.onnx", samples="test.csv", stages="all")
    """
    import pandas as pd

    return pd.DataFrame(list(Scaling(models, known(options, ScalingOptions)).records()))


class Trial(NamedTuple):
    """One solve. `shape` describes the network."""

    key: int
    shape: Record
    stage: str
    study: int
    task: Task


@dataclass(frozen=True, eq=False)
class _Job:
    """The job of `scaling`: the `attack` jobs of all networks, so that none loads on the clock."""

    attacks: Sequence[Any]

    def prepare(self) -> None:
        for job in self.attacks:
            job.prepare()

    def solve(self, trial: Trial, settings: Settings) -> Record:
        # One thread even where a core is idle, or the last solves of a run would look faster.
        staged = replace(settings, threads=1, **STAGES[trial.stage])
        return self._described(trial, self.attacks[trial.study].solve(trial.task, staged))

    def timeout(self, trial: Trial) -> float:
        return float(self.attacks[trial.study].seconds)

    def salvage(self, trial: Trial, outcome: Outcome, seconds: float) -> Record:
        return self._described(trial, self.attacks[trial.study].salvage(trial.task, outcome, seconds))

    def key(self, trial: Trial) -> int:
        return trial.key

    def record(self, trial: Trial, result: Record) -> Record:
        return result

    def restore(self, trial: Trial, record: Record) -> Record:
        return self._described(trial, Attack.from_record(record))

    def _described(self, trial: Trial, result: Attack) -> Record:
        return trial.shape | {"stage": trial.stage} | timed_record(result)


def timed_record(result: Attack) -> Record:
    """The record with `timed_out`. A search that was stopped before its first bounds has no `unstable`."""
    counted = result.unstable or result.status not in UNDECIDED
    unstable = result.unstable if counted else None
    return result.record() | {"unstable": unstable, "timed_out": result.reason == TIMED_OUT}


class Scaling:
    """A run that has been checked in full. `ScalingOptions` lists the options."""

    def __init__(self, models: Sequence[Model], options: Mapping[str, Any]) -> None:
        self.options, self.stages = options, _stages(options.get("stages", "splitting"))
        self.settings = make_settings("attack", options)
        self.cost, seed = options.get("minimize", "linf"), _whole("seed", options.get("seed", 0), least=0)
        if models:
            for name in {"widths", "depths", "input_size", "switching"} & set(options):
                raise InputError(f"{flag(name)} shapes generated networks, so it cannot go with your own")
            networks = _told_apart([load(model, options.get("output")) for model in models])
        else:
            networks, options = _generated(options, seed), {"input_range": (0, 1), **options}
        self.studies = [self._plan(network, options, seed) for network in networks]

    def __len__(self) -> int:
        return sum(map(len, self.studies)) * len(self.stages)

    def records(self) -> Generator[Record, None, None]:
        """A sample at a time through all networks, so that a run cut short treats them alike."""
        shapes = [_shape(study.job.query.network) for study in self.studies]
        trials = (
            Trial(
                self._key(row, index, stage), shapes[index], stage, index, Task(row, study.sample(row), None)
            )
            for row in self.studies[0].rows.tolist()
            for index, study in enumerate(self.studies)
            for stage in self.stages
        )
        job, get = _Job([study.job for study in self.studies]), self.options.get
        store = Store(self.options["out"], self._run()) if "out" in self.options else None
        yield from execute(job, trials, get("workers"), get("scheduler"), store, self.settings)

    def _plan(self, network: Network, options: Mapping[str, Any], seed: int) -> Study:
        points = options["samples"] if "samples" in options else _draw(network, options, seed)
        if "rows" not in options:
            options = {**options, "rows": slice(min(ROWS, len(read_data(network, points, None).points)))}
        return plan(network, points, None, self.cost, options)

    def _key(self, row: int, index: int, stage: str) -> int:
        """The same under other rows and stages, so that a stored run can gain more of either."""
        return (row * len(self.studies) + index) * len(STAGES) + list(STAGES).index(stage)

    def _run(self) -> Run:
        queries = [study.job.query for study in self.studies]
        ranges = digest(*(end for query in queries for end in (query.low, query.high)))
        hashes = {
            "networks": digest(*(query.network.onnx for query in queries)),
            "samples": digest(*(digest(study.points, study.labels) for study in self.studies)),
        }
        asked = {"minimize": self.cost, "input_range": ranges, **describe_settings(self.settings)}
        low, high = _end([query.low for query in queries]), _end([query.high for query in queries])
        return Run("scaling", asked, hashes, "scaling", input_range=(low, high))


def _end(ends: Sequence[Floats]) -> float | str:
    values = np.unique(np.concatenate(ends))
    return float(values[0]) if len(values) == 1 else PER_INPUT


def summarise(records: Iterable[Record]) -> list[Record]:
    """A row for each network and stage. An unsolved sample counts as infinitely slow, not as its time-out."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if record["status"] != "misclassified":
            groups.setdefault((record["onnx"], record["stage"]), []).append(record)
    rows = []
    for group in groups.values():
        times = [inf if record["status"] in UNDECIDED else record["seconds"] for record in group]
        counts = [record["unstable"] for record in group if record["unstable"] is not None]
        rows.append(
            {name: group[0][name] for name in ("onnx", "depth", "width", "relus", "stage")}
            | {"samples": len(group), "solved": sum(time < inf for time in times)}
            | {"timeouts": sum(record["timed_out"] for record in group)}
            | {"unstable": median(counts) if counts else None}
            | {"median": median(times), "worst": max(times)}
        )
    return rows


def _shape(network: Network) -> Record:
    """Depth counts the layers that hold ReLUs, and width is the most in any. A maximum counts as ReLUs."""
    circuit = network.circuit
    counts = [layer.neurons.stop - layer.neurons.start for layer in circuit.layers if layer.activation]
    return {"onnx": network.name, "depth": len(counts), "width": max(counts, default=0), "relus": sum(counts)}


def _told_apart(networks: list[Network]) -> list[Network]:
    names = [network.name for network in networks]
    return [
        replace(network, name=f"{network.name} ({place})") if names.count(network.name) > 1 else network
        for place, network in enumerate(networks, 1)
    ]


def _generated(options: Mapping[str, Any], seed: int) -> list[Network]:
    widths, depths = (
        _sizes("widths", options.get("widths", WIDTHS)),
        _sizes("depths", options.get("depths", DEPTHS)),
    )
    inputs = _whole("input_size", options["input_size"]) if "input_size" in options else None
    switching = number("switching", options.get("switching", 1))
    if switching > 1:
        raise InputError(f"--switching is a share of the ReLUs, from 0 to 1, not {switching:g}")
    shapes = [(depth, width, inputs or width) for width in widths for depth in depths]
    weights = sum(width * (size + (depth - 1) * width) for depth, width, size in shapes)
    weights += CALIBRATION_POINTS * max(*widths, inputs or 0)  # they take as much memory
    if max(depths) > MAX_DEPTH or weights > MAX_WEIGHTS:
        raise InputError(
            f"too large to generate: the limits are depth {MAX_DEPTH:,} and {MAX_WEIGHTS:,} weights"
        )
    return [
        replace(load(generate_network(*shape, switching, seed)), name=f"width{shape[1]}_depth{shape[0]}")
        for shape in shapes
    ]


def _draw(network: Network, options: Mapping[str, Any], seed: int) -> Floats:
    """Uniform points of the input range. Networks of one input size get the same points."""
    query = make_query(network, "linf", options)
    if not np.isfinite(query.high - query.low).all():
        raise InputError(f"{network.name}: give --samples, or a finite --input-range to draw samples from")
    count = max(ROWS, min(MAX_POINTS, MAX_VALUES // network.inputs))
    return np.random.default_rng(seed).uniform(query.low, query.high, (count, network.inputs))


def _stages(given: str | Iterable[str]) -> list[str]:
    names = [name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)]
    if not names or set(names) - {*STAGES, "all"}:
        raise InputError(f"--stages takes all, or some of {', '.join(STAGES)}; not {','.join(names)!r}")
    return [stage for stage in STAGES if stage in names or "all" in names]


def _sizes(option: str, given: Any) -> list[int]:
    sizes = sorted({_whole(option, size) for size in (given if isinstance(given, Iterable) else [given])})
    if not sizes:
        raise InputError(f"{flag(option)} is empty")
    return sizes


def _whole(option: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{flag(option)} takes whole numbers from {least} up, not {value!r}")
    return int(value)
