"""`certify` and `attack`: a query over the rows of a data set, checked in full and then run."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from milpverify.api.answer import Sample, answer, prepare_network, to_result
from milpverify.api.indices import indices
from milpverify.api.jobs import SearchJob, describe_settings, make_settings, run_job
from milpverify.api.models import Model, load
from milpverify.api.options import AttackOptions, CertifyOptions, Data, FilePath, Options, given, option
from milpverify.api.queries import Query, make_query
from milpverify.api.samples import Labels, check_sample, is_single, read_data, source_name
from milpverify.arrays import Floats, Ints
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformation, Range
from milpverify.contours.layout import are_contours, resolve_layout
from milpverify.errors import InputError
from milpverify.formats.tables import input_names
from milpverify.network.heads import class_labels
from milpverify.network.model import Label
from milpverify.problem import Outcome, Settings
from milpverify.records import Record
from milpverify.results import Attack, Certificate, to_frame
from milpverify.store.files import Run, digest
from milpverify.wording import python_words

if TYPE_CHECKING:
    from pandas import DataFrame


@overload
def certify(
    model: Model, samples: "FilePath | DataFrame", labels: Labels = None, **options: Unpack[CertifyOptions]
) -> "DataFrame": ...
@overload
def certify(
    model: Model, samples: ArrayLike, labels: Labels = None, **options: Unpack[CertifyOptions]
) -> Certificate | Any: ...
@python_words
def certify(model: Model, samples: Data, labels: Labels = None, **options: Unpack[CertifyOptions]) -> Any:
    """Prove that nothing in a region round each sample meets the goal, or find an input that does.

    One sample gives a `Certificate`; a data set or a sweep gives a DataFrame with a row for each.

        certify("net.onnx", x, linf=0.01)
        certify("net.onnx", "test.csv", rotate=(-3, 3), rows="0:20")
    """
    return _ask(model, samples, labels, None, given(options, CertifyOptions))


@overload
def attack(
    model: Model, samples: "FilePath | DataFrame", labels: Labels = None, **options: Unpack[AttackOptions]
) -> "DataFrame": ...
@overload
def attack(
    model: Model, samples: ArrayLike, labels: Labels = None, **options: Unpack[AttackOptions]
) -> Attack | Any: ...
@python_words
def attack(model: Model, samples: Data, labels: Labels = None, *, minimize: str, **options: Any) -> Any:
    """Find the cheapest change to each sample that meets the goal, and prove that none is cheaper.

    One sample gives an `Attack`; a data set gives a DataFrame with a row for each.

        attack("net.onnx", x, minimize="l2", target=3)
        attack("net.onnx", X, y, minimize="l0", input_range=(0, 1))
    """
    return _ask(model, samples, labels, str(minimize), given(options, AttackOptions))


def _ask(model: Model, data: Data, labels: Labels, cost: str | None, options: dict[str, Any]) -> Any:
    study = plan(model, data, labels, cost, options)
    results = list(study.results())
    return results[0] if is_single(study.job.query.network, data) and not study.parts else to_frame(results)


class SampleTask(NamedTuple):
    """A sample to solve. In a sweep, `part` is one interval with its deformation."""

    key: int
    sample: Sample
    part: tuple[Range, Deformation] | None = None


@dataclass(frozen=True, eq=False)
class SampleJob(SearchJob[SampleTask, Certificate | Attack]):
    """The job of `certify` and `attack`."""

    query: Query
    settings: Settings
    seconds: float

    def prepare(self) -> None:
        """Do once what would otherwise count against the first sample's time."""
        query = self.query
        if query.parametric:
            from milpverify.search import deformed

            deformed.prepare(query.network, query.deformed(np.zeros(query.network.inputs)), query.cost)
        if not query.parametric or self.settings.method != "exact":
            super().prepare()
        prepare_network(query.network)

    def solve(self, task: SampleTask, settings: Settings) -> Certificate | Attack:
        query = replace(self.query, deformation=task.part[1]) if task.part else self.query
        return self._placed(task, answer(query, task.sample, settings))

    def timeout(self, task: SampleTask) -> float:
        return self.seconds

    def salvage(self, task: SampleTask, outcome: Outcome, seconds: float) -> Certificate | Attack:
        return self._placed(task, to_result(self.query, task.sample, outcome, seconds))

    def record(self, task: SampleTask, result: Certificate | Attack) -> Record:
        return result.record() | {"sample": None if result.witness is None else task.sample.x.tolist()}

    def restore(self, task: SampleTask, record: Record) -> Certificate | Attack:
        return self._placed(task, (Attack if self.query.cost else Certificate).from_record(record))

    def _placed(self, task: SampleTask, result: Certificate | Attack) -> Certificate | Attack:
        if task.part and isinstance(result, Certificate):
            return replace(result, interval=task.part[0])
        return result


@dataclass(frozen=True, eq=False)
class Study:
    """A query over a data set, checked and ready to run.

    `points` and `labels` are the whole data set, of which `rows` are asked about. `parts` are the
    intervals of a sweep. `columns` names the inputs, where the model or a header does.
    """

    job: SampleJob
    points: Floats
    labels: Sequence[Label] | None
    rows: Ints
    parts: Sequence[tuple[Range, Deformation]]
    options: Options
    columns: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.rows) * max(len(self.parts), 1)

    def sample(self, row: int) -> Sample:
        return Sample(row, self.points[row], None if self.labels is None else self.labels[row])

    def results(self) -> Generator[Certificate | Attack, None, None]:
        """Each row's result in order, an interval at a time in a sweep."""
        tasks = (
            SampleTask(index * len(self.points) + row, self.sample(row), part)
            for index, part in enumerate(self.parts or [None])
            for row in self.rows.tolist()
        )
        with closing(run_job(self.job, tasks, self.job.settings, self.options, self.describe)) as run:
            yield from _with_robustness(run) if self.parts else run

    def describe(self) -> Run:
        """What a stored run must share with one that resumes it."""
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


def plan(model: Model, data: Data, labels: Labels, cost: str | None, options: Options) -> Study:
    """Check everything that can be checked before solving. Without a cost, the study certifies."""
    network = load(model, options.get("output"))
    settings = make_settings("certify" if cost is None else "attack", options)
    seconds = option(options, "timeout")
    table = read_data(network, data, labels)
    query = make_query(network, cost, options, table.columns)
    parts = query.deformation.sweep(option(options, "sweep")) if "sweep" in options else []

    rows = indices("rows", option(options, "rows"), len(table.points))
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
        correct = [result.status == "holds" for result in batch if result.status != "misclassified"]
        share = sum(correct) / len(correct) if correct else None
        yield from (replace(result, robustness=share) for result in batch)


def _brief(values: Floats) -> float | str:
    return float(values[0]) if (values == values[0]).all() else digest(values)
