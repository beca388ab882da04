"""Deciding VNN-LIB properties: one, or a list of instances."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from math import inf
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from milpverify import clock
from milpverify.api.answer import label_at, prepare_network, reason_of
from milpverify.api.choices import TIMEOUT
from milpverify.api.models import Model, load_for_property
from milpverify.api.options import FilePath, describe_settings, make_settings, time_limit
from milpverify.errors import InputError
from milpverify.formats.vnnlib import read_property
from milpverify.network.heads import lower_goal
from milpverify.network.model import Network
from milpverify.problem import TIMED_OUT, Effort, Outcome, Settings
from milpverify.properties import Case, Goal
from milpverify.regions import Region
from milpverify.results import Record, Verdict
from milpverify.search.executed import decide_executed
from milpverify.store.files import Run, Store, digest
from milpverify.witness.replay import make_problem, run
from milpverify.workers.execute import execute

ATTACKED_AHEAD = 16
"""Cases that are attacked before any is searched, so that a hard case does not hide an easy violation."""


@dataclass(frozen=True, eq=False)
class Question:
    """A property of a network. `onnx` and `vnnlib` are the names to show, and `path` is the file to read."""

    index: int
    network: Network
    path: Path
    onnx: str
    vnnlib: str
    timeout: float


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
                return Outcome(witness=deepened(problem, None, witness, inf, settings))
    effort, reason = Effort(), ""
    for case in chain(first, cases):
        if settings.remaining <= 0:
            return Outcome(reason=TIMED_OUT, effort=effort)
        outcome = decide(case)
        effort += outcome.effort
        if outcome.witness is not None or outcome.reason == TIMED_OUT and not outcome.proved:
            return replace(outcome, effort=effort)
        if not outcome.proved:
            reason = reason or reason_of(outcome)
    return Outcome(proved=not reason, reason=reason, effort=effort)


class VerifyJob:
    """The `workers.job.Job` of `verify`."""

    def prepare(self) -> None:
        from milpverify.search.solve import warm_up

        warm_up()

    def solve(self, task: Question, settings: Settings) -> Verdict:
        prepare_network(task.network)
        cases = read_property(task.path, task.network).cases()
        started = clock.now()
        outcome = decide_cases(task.network, cases, settings)
        return self.salvage(task, outcome, clock.now() - started)

    def timeout(self, task: Question) -> float:
        return task.timeout

    def salvage(self, task: Question, outcome: Outcome, seconds: float) -> Verdict:
        fields: dict[str, Any] = {"onnx": task.onnx, "vnnlib": task.vnnlib, "seconds": seconds}
        fields |= asdict(outcome.effort)
        if (witness := outcome.witness) is not None:
            outputs, label = run(task.network, witness), label_at(task.network, witness)
            return Verdict(status="sat", witness=witness, outputs=outputs, witness_label=label, **fields)
        if outcome.proved:
            return Verdict(status="unsat", **fields)
        reason = reason_of(outcome)
        return Verdict(status="timeout" if reason == TIMED_OUT else "unknown", reason=reason, **fields)

    def key(self, task: Question) -> int:
        return task.index

    def record(self, task: Question, result: Verdict) -> Record:
        return result.record()

    def restore(self, task: Question, record: Record) -> Verdict:
        return Verdict.from_record(record)


def questions(model: Model, vnnlib: FilePath | None, options: Mapping[str, Any]) -> list[Question]:
    """A model and its property or, without a property, the instances that the file `model` lists."""
    path = fspath(model) if isinstance(model, str | PathLike) else None
    if vnnlib is not None:
        network = load_for_property(model, options.get("output"))
        return [Question(0, network, Path(vnnlib), path or network.name, str(vnnlib), time_limit(options))]
    if path is None or ".onnx" in Path(path).name.lower():
        raise InputError("verify needs a VNN-LIB property after the network, or else a list of instances")
    return _listed(path, options)


def _listed(path: FilePath, options: Mapping[str, Any]) -> list[Question]:
    """All files are read now, so that a bad one is refused before any is solved."""
    from milpverify.formats.instances import read_instances

    load_once, listed = cache(partial(load_for_property, output=options.get("output"))), []
    for index, instance in enumerate(read_instances(Path(path))):
        seconds = time_limit({"timeout": instance.timeout or TIMEOUT, **options})
        listed.append(Question(index, load_once(instance.onnx), instance.vnnlib, *instance.names, seconds))
    distinct = {(q.path, q.network.inputs, *((t.size, t.head) for t in q.network.tensors)): q for q in listed}
    for question in distinct.values():
        for case in islice(read_property(question.path, question.network).cases(), 1):
            lower_goal(question.network, case.goal)
    return listed


def verdicts(questions: Sequence[Question], options: Mapping[str, Any]) -> Generator[Verdict, None, None]:
    """Each question's verdict, in order."""
    settings, store = make_settings("verify", options), None
    if "out" in options:
        hashed = cache(digest)
        hashes = {
            "network": digest(*(hashed(question.network.onnx) for question in questions)),
            "property": digest(*(hashed(question.path) for question in questions)),
        }
        networks = {question.network.name for question in questions}
        name = networks.pop() if len(networks) == 1 else ""
        store = Store(options["out"], Run("verify", describe_settings(settings), hashes, name))
    return execute(VerifyJob(), questions, options.get("workers"), options.get("scheduler"), store, settings)
