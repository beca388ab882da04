"""Solving time against depth, width and unstable ReLUs, with stages of the search switched off or on."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from milpverify.api.jobs import describe_settings, make_settings, run_job
from milpverify.api.models import Model, load
from milpverify.api.options import SCALING_ROWS, GeneratorOptions, Options, ScalingOptions, given, option
from milpverify.api.queries import make_query
from milpverify.api.samples import read_data
from milpverify.api.studies import SampleJob, SampleTask, Study, plan
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.network.model import Network
from milpverify.problem import Outcome, Settings
from milpverify.reasons import Reason
from milpverify.records import STAGES, UNDECIDED, Record
from milpverify.results import Attack, Result
from milpverify.store.files import PER_INPUT, Run, digest
from milpverify.studies.scaling_networks import CALIBRATION_POINTS, generate_network
from milpverify.wording import flag, python_words
from milpverify.workers.job import Job

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_DEPTH, MAX_WEIGHTS = 10_000, 50_000_000
"""The depth of one generated network, and the weights of all together.

Both are far beyond what can be solved exactly, and keep memory within a few gigabytes.
"""

MAX_POINTS, MAX_VALUES = 1000, 5_000_000
"""The most rows, and the most numbers in all, that the table of random samples may have."""

KEY_STRIDE = 6
STAGE_KEYS = {
    "milp": 0,
    "interval": 1,
    "deeppoly": 2,
    "crown": 3,
    "conditioning": 4,
    "splitting": 5,
    "semidefinite": 2**48,
}
"""Stored runs fix these. The first six fill the stride, so the last has keys beyond all of theirs."""


@python_words
def scaling(*models: Model, **options: Unpack[ScalingOptions]) -> "DataFrame":
    """Time the minimal attack on each model, or without any on generated ones: a row for each solve.

    scaling(widths=[10, 20], depths=[50, 100], minimize="count+l1")
    scaling("small.onnx", "large.onnx", samples="test.csv", stages="all")
    """
    import pandas as pd

    return pd.DataFrame(list(Scaling(models, given(options, ScalingOptions)).records()))


class Trial(NamedTuple):
    """One solve. `shape` describes the network, and `study` is its place among the networks."""

    key: int
    shape: Record
    stage: str
    study: int
    task: SampleTask


@dataclass(frozen=True, eq=False)
class ScalingJob(Job[Trial, Record]):
    """Holds the `attack` jobs of all networks, so that they are all loaded before any solve is timed."""

    attacks: Sequence[SampleJob]

    def prepare(self) -> None:
        for job in self.attacks:
            job.prepare()

    def solve(self, trial: Trial, settings: Settings) -> Record:
        # One thread even where a core is idle, or the last solves of a run would look faster.
        staged = replace(settings, threads=1, **STAGES[trial.stage])
        return self._described(trial, self.attacks[trial.study].solve(trial.task, staged))

    def timeout(self, trial: Trial) -> float:
        return self.attacks[trial.study].seconds

    def salvage(self, trial: Trial, outcome: Outcome, seconds: float) -> Record:
        return self._described(trial, self.attacks[trial.study].salvage(trial.task, outcome, seconds))

    def record(self, trial: Trial, result: Record) -> Record:
        return result

    def restore(self, trial: Trial, record: Record) -> Record:
        return self._described(trial, Attack.from_record(record))

    def _described(self, trial: Trial, result: Result) -> Record:
        return trial.shape | {"stage": trial.stage} | timed_record(result)


def timed_record(result: Result) -> Record:
    """The record with `timed_out`. A search that was stopped before its first bounds has no `unstable`."""
    counted = result.unstable or result.status not in UNDECIDED
    unstable = result.unstable if counted else None
    return result.record() | {"unstable": unstable, "timed_out": Reason.TIMED_OUT.explains(result.reason)}


class Scaling:
    """A run that has been checked in full. `ScalingOptions` lists the options."""

    def __init__(self, models: Sequence[Model], options: Options) -> None:
        self.options, self.stages = options, option(options, "stages")
        self.settings = make_settings("attack", options)
        self.cost, seed = option(options, "minimize"), option(options, "seed")
        if models:
            for name in GeneratorOptions.__annotations__.keys() & options.keys():
                raise InputError(f"{flag(name)} shapes generated networks, so it cannot go with your own")
            networks = _told_apart([load(model, options.get("output")) for model in models])
        else:
            networks, options = _generated(options, seed), {"input_range": (0, 1), **options}
        self.studies = [self._plan(network, options, seed) for network in networks]

    def __len__(self) -> int:
        return sum(map(len, self.studies)) * len(self.stages)

    def records(self) -> Generator[Record, None, None]:
        """Each sample goes through all networks before the next, so a run cut short treats them alike."""
        shapes = [_shape(study.job.query.network) for study in self.studies]
        trials = (
            Trial(
                self._key(row, index, stage), shapes[index], stage, index, SampleTask(row, study.sample(row))
            )
            for row in self.studies[0].rows.tolist()
            for index, study in enumerate(self.studies)
            for stage in self.stages
        )
        job = ScalingJob([study.job for study in self.studies])
        return run_job(job, trials, self.settings, self.options, self._run)

    def _plan(self, network: Network, options: Options, seed: int) -> Study:
        points = options["samples"] if "samples" in options else _draw(network, options, seed)
        if "rows" not in options:
            options = {
                **options,
                "rows": slice(min(SCALING_ROWS, len(read_data(network, points, None).points))),
            }
        return plan(network, points, None, self.cost, {**options, "output": None})  # it is chosen already

    def _key(self, row: int, index: int, stage: str) -> int:
        """A key does not depend on which rows and stages are asked, so a stored run can gain more of both."""
        return (row * len(self.studies) + index) * KEY_STRIDE + STAGE_KEYS[stage]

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


def _generated(options: Options, seed: int) -> list[Network]:
    widths, depths = option(options, "widths"), option(options, "depths")
    inputs, switching = option(options, "input_size"), option(options, "switching")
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


def _draw(network: Network, options: Options, seed: int) -> Floats:
    """Uniform points of the input range. Networks of one input size get the same points."""
    query = make_query(network, "linf", options)
    if not np.isfinite(query.high - query.low).all():
        raise InputError(f"{network.name}: give --samples, or a finite --input-range to draw samples from")
    count = max(SCALING_ROWS, min(MAX_POINTS, MAX_VALUES // network.inputs))
    return np.random.default_rng(seed).uniform(query.low, query.high, (count, network.inputs))
