"""`verify`: deciding VNN-LIB properties: one, or a list of instances."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from milpverify import clock
from milpverify.api.answer import label_at, prepare_network
from milpverify.api.jobs import SearchJob, describe_settings, make_settings, run_job
from milpverify.api.models import Model, load_for_property
from milpverify.api.options import FilePath, Options, VerifyOptions, given, option
from milpverify.errors import InputError
from milpverify.formats.vnnlib import read_property
from milpverify.network.heads import lower_goal
from milpverify.network.model import Network
from milpverify.problem import Effort, Outcome, Settings
from milpverify.properties import Case, Goal
from milpverify.reasons import Reason
from milpverify.records import Record
from milpverify.regions import Region
from milpverify.results import Verdict, to_frame
from milpverify.search.executed import decide_executed
from milpverify.store.files import Run, digest
from milpverify.witness.replay import make_problem, run
from milpverify.wording import keep_verbatim, python_words

if TYPE_CHECKING:
    from pandas import DataFrame

ATTACKED_AHEAD = 16
"""Cases that are attacked before any is searched, so that a hard case does not hide an easy violation."""


@dataclass(frozen=True, eq=False)
class PropertyQuery:
    """A property of a network. `onnx` and `vnnlib` are the names to show, and `path` is the file to read."""

    key: int
    network: Network
    path: Path
    onnx: str
    vnnlib: str
    timeout: float


@overload
def verify(model: Model, vnnlib: FilePath, **options: Unpack[VerifyOptions]) -> Verdict: ...
@overload
def verify(model: FilePath, **options: Unpack[VerifyOptions]) -> "DataFrame": ...
@python_words
def verify(model: Model, vnnlib: FilePath | None = None, **options: Unpack[VerifyOptions]) -> Any:
    """Decide a VNN-LIB property of a model. Given only a list of instances, give a DataFrame of verdicts."""
    asked = given(options, VerifyOptions)
    results = list(verdicts(property_queries(model, vnnlib, asked), asked))
    return to_frame(results) if vnnlib is None else results[0]


def decide_cases(network: Network, cases: Iterable[Case], settings: Settings) -> Outcome:
    """Whether any case is violated. The cases are read one at a time, all under one deadline."""
    from milpverify.attacks.heuristic import find_violation
    from milpverify.search.clearing import decide_clearly, deepened

    def decide(case: Case) -> Outcome:
        def search(network: Network, goal: Goal, settings: Settings) -> Outcome:
            return decide_clearly(make_problem(network, Region.box(case.low, case.high), goal), settings)

        if network.rounding is None:
            return search(network, case.goal, settings)
        return decide_executed(search, network, case.goal, (case.low, case.high), settings)

    cases = iter(cases)
    first = list(islice(cases, ATTACKED_AHEAD))
    if settings.method == "exact" and settings.attacks:
        for case in first[1:]:
            problem = make_problem(network, Region.box(case.low, case.high), case.goal)
            if (witness := find_violation(problem, settings.deadline)) is not None:
                return Outcome(witness=deepened(problem, witness, settings).witness)
    effort, verdict = Effort(), Outcome(proved=True)
    for case in chain(first, cases):
        if settings.remaining <= 0:
            return Outcome(reason=Reason.TIMED_OUT, effort=effort)
        outcome = decide(case)
        effort += outcome.effort
        if outcome.witness is not None or outcome.reason is Reason.TIMED_OUT and not outcome.proved:
            return replace(outcome, effort=effort)
        if verdict.proved and not outcome.proved:  # the first undecided case gives the reason
            verdict = Outcome(reason=outcome.reason, detail=outcome.detail)
    return replace(verdict, effort=effort)


class VerifyJob(SearchJob[PropertyQuery, Verdict]):
    """The job of `verify`."""

    def solve(self, task: PropertyQuery, settings: Settings) -> Verdict:
        prepare_network(task.network)
        cases = read_property(task.path, task.network).cases()
        started = clock.now()
        outcome = decide_cases(task.network, cases, settings)
        return self.salvage(task, outcome, clock.now() - started)

    def timeout(self, task: PropertyQuery) -> float:
        return task.timeout

    def salvage(self, task: PropertyQuery, outcome: Outcome, seconds: float) -> Verdict:
        fields: dict[str, Any] = {"onnx": task.onnx, "vnnlib": task.vnnlib, "seconds": seconds}
        fields |= asdict(outcome.effort)
        if (witness := outcome.witness) is not None:
            outputs, label = run(task.network, witness), label_at(task.network, witness)
            return Verdict(status="sat", witness=witness, outputs=outputs, witness_label=label, **fields)
        if outcome.proved:
            return Verdict(status="unsat", **fields)
        status: Any = "timeout" if outcome.reason is Reason.TIMED_OUT else "unknown"
        return Verdict(status=status, reason=outcome.message, **fields)

    def restore(self, task: PropertyQuery, record: Record) -> Verdict:
        return Verdict.from_record(record)


def property_queries(model: Model, vnnlib: FilePath | None, options: Options) -> list[PropertyQuery]:
    """A model and its property or, without a property, the instances that the file `model` lists."""
    path = fspath(model) if isinstance(model, str | PathLike) else None
    if vnnlib is not None:
        network = load_for_property(model, options.get("output"))
        name, seconds = path or network.name, option(options, "timeout")
        return [PropertyQuery(0, network, Path(vnnlib), name, str(vnnlib), seconds)]
    if path is None or ".onnx" in Path(path).name.lower():
        raise InputError("verify needs a VNN-LIB property after the network, or else a list of instances")
    return _listed(path, options)


def _listed(path: FilePath, options: Options) -> list[PropertyQuery]:
    """All files are read now, so that a bad one is refused before any is solved."""
    from milpverify.formats.instances import read_instances

    load_once, listed = cache(partial(load_for_property, output=options.get("output"))), []
    for index, instance in enumerate(read_instances(Path(path))):
        keep_verbatim([instance.onnx, instance.vnnlib])
        seconds = option({"timeout": instance.timeout, **options} if instance.timeout else options, "timeout")
        listed.append(
            PropertyQuery(index, load_once(instance.onnx), instance.vnnlib, *instance.names, seconds)
        )
    distinct = {(q.path, q.network.inputs, *((t.size, t.head) for t in q.network.tensors)): q for q in listed}
    for query in distinct.values():
        for case in islice(read_property(query.path, query.network).cases(), 1):
            lower_goal(query.network, case.goal)
    return listed


def verdicts(queries: Sequence[PropertyQuery], options: Options) -> Generator[Verdict, None, None]:
    """Each query's verdict, in order."""
    settings = make_settings("verify", options)

    def describe() -> Run:
        hashed = cache(digest)
        hashes = {
            "network": digest(*(hashed(query.network.onnx) for query in queries)),
            "property": digest(*(hashed(query.path) for query in queries)),
        }
        names = {query.network.name for query in queries}
        return Run("verify", describe_settings(settings), hashes, names.pop() if len(names) == 1 else "")

    return run_job(VerifyJob(), queries, settings, options, describe)
