"""A query over the rows of a data set: checked in full, and then run."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from milpverify.api.answer import Sample, answer, prepare, to_result
from milpverify.api.options import describe_settings, indices, make_settings, number, time_limit
from milpverify.api.queries import Query, make_query
from milpverify.api.samples import Data, Labels, check_sample, read_data, source_name
from milpverify.arrays import Floats, Ints
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformation, Range
from milpverify.contours.layout import are_contours, resolve_layout
from milpverify.errors import InputError
from milpverify.formats.tables import input_names
from milpverify.network.heads import class_labels
from milpverify.network.model import Label, Network
from milpverify.plots.contours import robustness
from milpverify.problem import Outcome, Settings
from milpverify.results import Attack, Certificate, Record
from milpverify.store.files import Run, Store, digest
from milpverify.workers.execute import execute


class Task(NamedTuple):
    """A sample, and in a sweep one interval with its deformation."""

    key: int
    sample: Sample
    part: tuple[Range, Deformation] | None


@dataclass(frozen=True, eq=False)
class SampleJob:
    """The `workers.job.Job` of `certify` and `attack`."""

    query: Query
    settings: Settings
    seconds: float

    def prepare(self) -> None:
        prepare(self.query, self.settings)

    def solve(self, task: Task, settings: Settings) -> Certificate | Attack:
        query = replace(self.query, deformation=task.part[1]) if task.part else self.query
        return self._placed(task, answer(query, task.sample, settings))

    def timeout(self, task: Task) -> float:
        return self.seconds

    def salvage(self, task: Task, outcome: Outcome, seconds: float) -> Certificate | Attack:
        return self._placed(task, to_result(self.query, task.sample, outcome, seconds))

    def key(self, task: Task) -> int:
        return task.key

    def record(self, task: Task, result: Certificate | Attack) -> Record:
        return result.record() | {"sample": None if result.witness is None else task.sample.x.tolist()}

    def restore(self, task: Task, record: Record) -> Certificate | Attack:
        return self._placed(task, (Attack if self.query.cost else Certificate).from_record(record))

    def _placed(self, task: Task, result: Certificate | Attack) -> Certificate | Attack:
        return (
            replace(result, interval=task.part[0])
            if task.part and isinstance(result, Certificate)
            else result
        )


@dataclass(frozen=True, eq=False)
class Study:
    """`points` and `labels` are the whole data set, of which `rows` are asked about.

    `columns` names the inputs, where the model or a header does.
    """

    job: SampleJob
    points: Floats
    labels: Sequence[Label] | None
    rows: Ints
    parts: Sequence[tuple[Range, Deformation]]
    options: Mapping[str, Any]
    columns: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.rows) * max(len(self.parts), 1)

    def sample(self, row: int) -> Sample:
        return Sample(row, self.points[row], None if self.labels is None else self.labels[row])

    def results(self) -> Generator[Certificate | Attack, None, None]:
        """Each row's result in order, an interval at a time in a sweep."""
        tasks = (
            Task(index * len(self.points) + row, self.sample(row), part)
            for index, part in enumerate(self.parts or [None])
            for row in self.rows.tolist()
        )
        get = self.options.get
        store = Store(self.options["out"], self.describe()) if "out" in self.options else None
        with closing(
            execute(self.job, tasks, get("workers"), get("scheduler"), store, self.job.settings)
        ) as run:
            yield from _with_robustness(run) if self.parts else run

    def describe(self) -> Run:
        """What a saved run must share with one that resumes it."""
        query, network = self.job.query, self.job.query.network
        described: dict[Any, Any] = {
            "minimize": query.cost,
            **query.balls,
            **query.deformation.given(),
            "box": query.box or None,
            "sweep": self.options.get("sweep"),
            "layout": query.layout if query.deforms else None,
            "input_range": [_brief(query.low), _brief(query.high)] if query.ranged else None,
            "inputs": None if query.free.all() else digest(query.free),
            "weights": None if (query.weights == 1).all() else _brief(query.weights),
            "target": None if query.target is None else class_labels(network)[query.target],
            "margin": query.margin or None,
            "output": self.options.get("output"),
            "goal": query.conditions or None,
            **describe_settings(self.job.settings),
        }
        return Run(
            "attack" if query.cost else "certify",
            {name: value for name, value in described.items() if value is not None},
            {"network": digest(network.onnx), "samples": digest(self.points, self.labels)},
            network.name,
            network.input_shapes[0] if len(network.input_shapes) == 1 else (network.inputs,),
            query.layout,
        )


def plan(network: Network, data: Data, labels: Labels, cost: str | None, options: Mapping[str, Any]) -> Study:
    """Check everything that can be checked before solving. Without a cost, the study certifies."""
    settings = make_settings("certify" if cost is None else "attack", options)
    seconds = time_limit(options)
    table = read_data(network, data, labels)
    query = make_query(network, cost, options, table.columns)
    parts = []
    if "sweep" in options:
        parts = query.deformation.sweep(number("sweep", options["sweep"], positive=True))

    rows = indices("rows", options.get("rows", slice(None)), len(table.points), "rows")
    columns = input_names(network) or table.columns
    draws_contours = options.get("plot") and are_contours(table.points, network.input_shapes, columns)
    if query.deforms or "layout" in options or draws_contours:
        layout = resolve_layout(table.points, network.input_shapes, columns, options.get("layout"))
        wanted = cost in DEFORMATION_COSTS or bool(options.get("plot")) and not parts
        maps_classes = wanted and query.parametric and bool(class_labels(network))
        query = replace(query, layout=layout, maps_classes=maps_classes)
    for row in rows.tolist():
        try:
            check_sample(query, table.points[row])
        except InputError as error:
            raise InputError(f"{source_name(data)}: row {row}: {error}") from None
    job = SampleJob(query, settings, seconds)
    return Study(job, table.points, table.labels, rows, parts, options, columns)


def _with_robustness(results: Iterator[Any]) -> Iterator[Certificate]:
    """Add to each result the share of its interval's correctly classified samples that hold."""
    for _, group in groupby(results, lambda result: result.interval):
        batch = list(group)
        [(verified, correct)] = robustness(batch).values()
        share = verified / correct if correct else None
        yield from (replace(result, robustness=share) for result in batch)


def _brief(values: Floats) -> float | str:
    return float(values[0]) if (values == values[0]).all() else digest(values)
