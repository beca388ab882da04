"""From files and options to the claims to judge, all read and checked before any is solved."""

import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from milpverify.api.jobs import describe_settings, make_settings, run_job
from milpverify.api.models import Model
from milpverify.api.options import CrosscheckOptions, Data, Options, QueryOptions, given, option
from milpverify.api.ranges import output_bounds
from milpverify.api.samples import Labels
from milpverify.api.studies import plan
from milpverify.api.verification import PropertyQuery, property_queries
from milpverify.errors import InputError
from milpverify.formats.claimed_numbers import read_distances, read_output_bounds
from milpverify.formats.claims import Claim, read_result, read_verdicts
from milpverify.formats.instances import read_instances
from milpverify.problem import Settings
from milpverify.results import to_frame
from milpverify.store.files import Run, digest
from milpverify.studies.crosscheck.checks import Check, ClaimTask, in_order, witness_of
from milpverify.studies.crosscheck.distances import DistanceJob
from milpverify.studies.crosscheck.outputs import BoundJob
from milpverify.studies.crosscheck.tools import Tool
from milpverify.studies.crosscheck.verdicts import NOT_RUN, Subject, VerdictJob
from milpverify.wording import flag, python_words, reworded

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Crosscheck:
    """Claims that are ready to be judged. `skipped` counts the rows that were about something else."""

    job: VerdictJob | DistanceJob | BoundJob
    tasks: Sequence[ClaimTask[Any]]
    settings: Settings
    run: Run
    options: Options
    skipped: int = 0

    @property
    def notice(self) -> str:
        return f"rows of --claims about other instances, left out: {self.skipped}"

    def results(self) -> Generator[Check, None, None]:
        return run_job(self.job, self.tasks, self.settings, self.options, lambda: self.run)


@python_words
def crosscheck(
    model: Model, subject: "Data | None" = None, labels: Labels = None, **options: Unpack[CrosscheckOptions]
) -> "DataFrame":
    """Judge another tool's claims: confirmed, unsound, spurious, incomplete or undecided, a row for each.

    crosscheck("instances.csv", claims="results.csv")
    crosscheck("instances.csv", tool="marabou=Marabou {onnx} {vnnlib}")
    crosscheck("net.onnx", "test.csv", minimize="linf", claims="radii.csv")
    crosscheck("net.onnx", "box.vnnlib", claims="bounds.csv")
    """
    planned = plan_crosscheck(model, subject, labels, given(options, CrosscheckOptions))
    if planned.skipped:
        warnings.warn(reworded(planned.notice), stacklevel=3)
    return to_frame(planned.results())


def plan_crosscheck(model: Model, subject: Any, labels: Labels, options: Options) -> Crosscheck:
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
    asked = property_queries(model, subject, options)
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
    (query,) = asked
    claims, skipped = read_output_bounds(path, query.network.outputs, query.onnx, query.vnnlib)
    return replace(_outputs(query, claims, options), skipped=skipped)


def _is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".npy", ".npz"))


def _verdicts(asked: Sequence[PropertyQuery], claims: Sequence[Claim], options: Options) -> Crosscheck:
    for claim in claims:
        witness_of(claim, asked[claim.subject].network.inputs)
    tasks = [ClaimTask(key, claim, Subject(asked[claim.subject])) for key, claim in in_order(claims)]
    settings = make_settings("verify", options)
    return Crosscheck(VerdictJob({}), tasks, settings, _run(asked, claims, settings), options)


def _tools(model: Model, vnnlib: Any, asked: Sequence[PropertyQuery], options: Options) -> Crosscheck:
    texts = option(options, "tool")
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
    tasks = [ClaimTask(key, c, Subject(asked[c.subject], files[c.subject])) for key, c in enumerate(claims)]
    settings = make_settings("verify", options)
    run = _run(asked, claims, settings, tool=[" ".join(tool.words) for tool in tools.values()])
    return Crosscheck(VerdictJob(tools), tasks, settings, run, options)


def _outputs(query: PropertyQuery, claims: Sequence[Claim], options: Options) -> Crosscheck:
    ranges = output_bounds(query.network, query.path, options)
    tasks = [ClaimTask(key, claim, ranges[claim.subject]) for key, claim in in_order(claims)]
    settings = make_settings("verify", options)
    return Crosscheck(BoundJob(query), tasks, settings, _run([query], claims, settings), options)


def _distances(model: Model, data: Data, labels: Labels, options: Options) -> Crosscheck:
    cost, path = str(options["minimize"]), Path(options["claims"])
    study = plan(model, data, labels, cost, options)
    network, rows = study.job.query.network, study.rows.tolist()
    claims, skipped = read_distances(path, len(study.points), rows, network.name, cost)
    chosen = set(rows)
    tasks = [ClaimTask(key, c, study.sample(c.subject)) for key, c in in_order(claims) if c.subject in chosen]
    if not tasks:
        raise InputError(f"{path}: it claims nothing about the chosen --rows")
    for task in tasks:
        if task.claim.witness and witness_of(task.claim, network.inputs) is None:
            raise InputError(f"{path}: the witness for row {task.claim.subject} cannot be read as numbers")
    run = study.describe()
    run = replace(run, command="crosscheck", inputs={**run.inputs, "claims": _digest(claims)})
    return Crosscheck(DistanceJob(study.job), tasks, study.job.settings, run, options, skipped)


def _run(asked: Sequence[PropertyQuery], claims: Sequence[Claim], settings: Settings, **query: Any) -> Run:
    networks = {network: digest(network.onnx) for network in {query.network for query in asked}}
    hashes = {
        "network": digest([networks[query.network] for query in asked]),
        "property": digest(*(query.path for query in asked)),
        "claims": _digest(claims),
    }
    return Run("crosscheck", describe_settings(settings) | query, hashes)


def _digest(claims: Sequence[Claim]) -> str:
    return digest([(c.tool, c.subject, c.kind, str(c.value), digest(c.witness)) for c in claims])
