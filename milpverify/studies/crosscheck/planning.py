"""From files and options to the claims to judge, all read and checked before any is solved."""

import warnings
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from milpverify.api.choices import flag
from milpverify.api.functions import to_frame
from milpverify.api.models import Model, load
from milpverify.api.options import (
    AttackOptions,
    FilePath,
    QueryOptions,
    describe_settings,
    known,
    make_settings,
)
from milpverify.api.ranges import output_bounds
from milpverify.api.samples import Data, Labels
from milpverify.api.studies import plan
from milpverify.api.verification import Question, questions
from milpverify.errors import InputError
from milpverify.formats.claimed_numbers import read_distances, read_output_bounds
from milpverify.formats.claims import Claim, read_result, read_verdicts
from milpverify.formats.instances import read_instances
from milpverify.problem import Settings
from milpverify.store.files import Run, Store, digest
from milpverify.studies.crosscheck.checks import Check, Task, in_order, witness_of
from milpverify.studies.crosscheck.distances import DistanceJob
from milpverify.studies.crosscheck.outputs import BoundJob
from milpverify.studies.crosscheck.tools import Tool
from milpverify.studies.crosscheck.verdicts import NOT_RUN, Subject, VerdictJob
from milpverify.workers.execute import execute

if TYPE_CHECKING:
    from pandas import DataFrame


class CrosscheckOptions(AttackOptions, total=False):
    """The keywords of `crosscheck`. Each is the command-line option of the same name."""

    claims: FilePath | None
    tool: str | Sequence[str] | None
    counterexamples: FilePath | None
    minimize: str | None


@dataclass(frozen=True, eq=False)
class Crosscheck:
    """`skipped` counts the rows of the claims that are about something else."""

    job: VerdictJob | DistanceJob | BoundJob
    tasks: Sequence[Task[Any]]
    settings: Settings
    run: Run
    options: Mapping[str, Any]
    skipped: int = 0

    @property
    def notice(self) -> str:
        return f"rows of --claims about other instances, left out: {self.skipped}"

    def results(self) -> Generator[Check, None, None]:
        get = self.options.get
        store = Store(self.options["out"], self.run) if "out" in self.options else None
        yield from execute(self.job, self.tasks, get("workers"), get("scheduler"), store, self.settings)


def crosscheck(
    model: Model, subject: Data | None = None, labels: Labels = None, **options: Unpack[CrosscheckOptions]
) -> "DataFrame":
    """Judge another tool's claims: confirmed, unsound, spurious, incomplete or undecided, a row for each.

    crosscheck("instances.csv", claims="results.csv")
    crosscheck("instances.csv", tool="marabou=Marabou {onnx} {vnnlib}")
    crosscheck("net.onnx", "test.csv", minimize="linf", claims="radii.csv")
    crosscheck("net.onnx", "box.vnnlib", claims="bounds.csv")
    """
    planned = plan_crosscheck(model, subject, labels, known(options, CrosscheckOptions))
    if planned.skipped:
        warnings.warn(planned.notice, stacklevel=2)
    return to_frame(planned.results())


def plan_crosscheck(model: Model, subject: Any, labels: Labels, options: Mapping[str, Any]) -> Crosscheck:
    if ("claims" in options) == ("tool" in options):
        raise InputError("crosscheck needs either --claims FILE or --tool 'NAME=COMMAND {onnx} {vnnlib}'")
    if "minimize" in options:
        if subject is None or "tool" in options or "counterexamples" in options:
            raise InputError("--minimize goes with NET SAMPLES --claims RADII.csv")
        return _distances(model, subject, labels, options)
    is_property = isinstance(subject, str | PathLike) and not _is_table(fspath(subject))
    if subject is not None and not is_property:
        raise InputError("claims about samples need their cost, such as --minimize linf")
    if "counterexamples" in options and (subject is not None or "tool" in options):
        raise InputError("--counterexamples goes with INSTANCES.csv --claims RESULTS.csv")
    if labels is not None:
        raise InputError("--labels applies only to claims about samples, with --minimize")
    for name in QueryOptions.__annotations__:
        if name != "output" and options.get(name) not in (None, False):
            raise InputError(f"{flag(name)} applies only to claims about samples, with --minimize")
    asked = questions(model, subject, options)
    if "tool" in options:
        return _tools(model, subject, asked, options)
    path = Path(options["claims"])
    if subject is None:
        folder = Path(options["counterexamples"]) if "counterexamples" in options else None
        if folder and not folder.is_dir():
            raise InputError(f"--counterexamples {folder}: there is no such folder")
        claims, skipped = read_verdicts(path, read_instances(str(model)), folder)
        return replace(_verdicts(asked, claims, options), skipped=skipped)
    if (claim := read_result(path)) is not None:
        return _verdicts(asked, [claim], options)
    (question,) = asked
    claims, skipped = read_output_bounds(path, question.network.outputs, question.onnx, question.vnnlib)
    return replace(_outputs(question, claims, options), skipped=skipped)


def _is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".npy", ".npz"))


def _verdicts(asked: Sequence[Question], claims: Sequence[Claim], options: Mapping[str, Any]) -> Crosscheck:
    for claim in claims:
        witness_of(claim, asked[claim.subject].network.inputs)
    tasks = [Task(key, claim, Subject(asked[claim.subject])) for key, claim in in_order(claims)]
    settings = make_settings("verify", options)
    return Crosscheck(VerdictJob({}), tasks, settings, _run(asked, claims, settings), options)


def _tools(model: Model, vnnlib: Any, asked: Sequence[Question], options: Mapping[str, Any]) -> Crosscheck:
    texts = [options["tool"]] if isinstance(options["tool"], str) else options["tool"]
    tools = {tool.name: tool for tool in map(Tool.parse, texts)}
    if len(tools) < max(len(texts), 1):
        raise InputError("each --tool needs a name of its own, as in NAME=COMMAND")
    if not isinstance(model, str | PathLike):
        raise InputError("--tool needs the network as a file")
    if "scheduler" not in options:
        for tool in tools.values():
            tool.check_installed()
    files = [each.onnx for each in read_instances(Path(model))] if vnnlib is None else [Path(model)]
    claims = [Claim(name, index, NOT_RUN) for index in range(len(asked)) for name in tools]
    tasks = [Task(key, c, Subject(asked[c.subject], files[c.subject])) for key, c in enumerate(claims)]
    settings = make_settings("verify", options)
    run = _run(asked, claims, settings, tool=[" ".join(tool.words) for tool in tools.values()])
    return Crosscheck(VerdictJob(tools), tasks, settings, run, options)


def _outputs(question: Question, claims: Sequence[Claim], options: Mapping[str, Any]) -> Crosscheck:
    ranges = output_bounds(question.network, question.path, options)
    tasks = [Task(key, claim, ranges[claim.subject]) for key, claim in in_order(claims)]
    settings = make_settings("verify", options)
    return Crosscheck(BoundJob(question), tasks, settings, _run([question], claims, settings), options)


def _distances(model: Model, data: Data, labels: Labels, options: Mapping[str, Any]) -> Crosscheck:
    network = load(model, options.get("output"))
    cost, path = str(options["minimize"]), Path(options["claims"])
    study = plan(network, data, labels, cost, options)
    claims, skipped = read_distances(path, len(study.points), study.rows.tolist(), network.name, cost)
    rows = set(study.rows.tolist())
    tasks = [Task(key, c, study.sample(c.subject)) for key, c in in_order(claims) if c.subject in rows]
    if not tasks:
        raise InputError(f"{path}: it claims nothing about the chosen --rows")
    for task in tasks:
        if task.claim.witness and witness_of(task.claim, network.inputs) is None:
            raise InputError(f"{path}: the witness for row {task.claim.subject} cannot be read as numbers")
    run = study.describe()
    run = replace(run, command="crosscheck", inputs={**run.inputs, "claims": _digest(claims)})
    return Crosscheck(DistanceJob(study.job), tasks, study.job.settings, run, options, skipped)


def _run(asked: Sequence[Question], claims: Sequence[Claim], settings: Settings, **query: Any) -> Run:
    networks = {network: digest(network.onnx) for network in {question.network for question in asked}}
    hashes = {
        "network": digest([networks[question.network] for question in asked]),
        "property": digest(*(question.path for question in asked)),
        "claims": _digest(claims),
    }
    return Run("crosscheck", describe_settings(settings) | query, hashes)


def _digest(claims: Sequence[Claim]) -> str:
    return digest([(c.tool, c.subject, c.kind, str(c.value), digest(c.witness)) for c in claims])
