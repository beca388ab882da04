"""The functions that `import milpverify` offers. They print nothing, and raise `InputError` for bad input."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack, overload

from numpy.typing import ArrayLike

from milpverify.api.models import Model, load, load_for_property
from milpverify.api.options import (
    AttackOptions,
    CertifyOptions,
    FilePath,
    QueryOptions,
    RunOptions,
    SearchOptions,
    known,
)
from milpverify.api.samples import Data, Labels, is_single
from milpverify.api.studies import plan
from milpverify.results import OCCASIONAL, Attack, Certificate, OutputBounds, Result, Verdict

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
def certify(model: Model, samples: Data, labels: Labels = None, **options: Unpack[CertifyOptions]) -> Any:
    """Prove that nothing in a region round each sample meets the goal, or find an input that does.

    One sample gives a `Certificate`; a data set or a sweep gives a DataFrame with a row for each.

        certify("net.onnx", x, linf=0.01)
        certify("net.onnx", "test.csv", rotate=(-3, 3), rows="0:20")
    """
    return _ask(model, samples, labels, None, known(options, CertifyOptions))


@overload
def attack(
    model: Model,
    samples: "FilePath | DataFrame",
    labels: Labels = None,
    *,
    minimize: str,
    **options: Unpack[AttackOptions],
) -> "DataFrame": ...
@overload
def attack(
    model: Model,
    samples: ArrayLike,
    labels: Labels = None,
    *,
    minimize: str,
    **options: Unpack[AttackOptions],
) -> Attack | Any: ...
def attack(
    model: Model, samples: Data, labels: Labels = None, *, minimize: str, **options: Unpack[AttackOptions]
) -> Any:
    """Find the cheapest change to each sample that meets the goal, and prove that none is cheaper.

    One sample gives an `Attack`; a data set gives a DataFrame with a row for each.

        attack("net.onnx", x, minimize="l2", target=3)
        attack("net.onnx", X, y, minimize="l0", input_range=(0, 1))
    """
    return _ask(model, samples, labels, str(minimize), known(options, AttackOptions))


@overload
def verify(model: Model, vnnlib: FilePath, **options: Unpack[RunOptions]) -> Verdict: ...
@overload
def verify(model: FilePath, **options: Unpack[RunOptions]) -> "DataFrame": ...
def verify(model: Model, vnnlib: FilePath | None = None, **options: Unpack[RunOptions]) -> Any:
    """Decide a VNN-LIB property of a model. Given only a list of instances, give a DataFrame of verdicts."""
    from milpverify.api.verification import questions, verdicts

    given = known(options, RunOptions)
    results = list(verdicts(questions(model, vnnlib, given), given))
    return to_frame(results) if vnnlib is None else results[0]


def bounds(model: Model, vnnlib: FilePath, **options: Unpack[SearchOptions]) -> list[OutputBounds]:
    """The range of each output over the inputs that a VNN-LIB property allows."""
    from milpverify.api.ranges import output_bounds

    return output_bounds(
        load_for_property(model, options.get("output")), vnnlib, known(options, SearchOptions)
    )


def export(
    model: Model,
    samples: Data,
    labels: Labels = None,
    *,
    out: FilePath,
    minimize: str | None = None,
    **options: Unpack[QueryOptions],
) -> None:
    """Write one sample's `certify` query, or with `minimize` its `attack`, as .lp, .mps or .vnnlib."""
    from milpverify.api.exporting import export_query

    network = load(model, options.get("output"))
    export_query(network, samples, labels, minimize, out, known(options, QueryOptions))


def to_frame(results: Iterable[Result]) -> "DataFrame":
    """A row for each result and a column for each field. Witnesses stay arrays, and infinity stays."""
    import pandas as pd

    frame = pd.DataFrame([result.fields() for result in results])
    return frame.drop(columns=[name for name in OCCASIONAL if name in frame and frame[name].isna().all()])


def _ask(model: Model, data: Data, labels: Labels, cost: str | None, options: dict[str, Any]) -> Any:
    network = load(model, options.get("output"))
    study = plan(network, data, labels, cost, options)
    results = list(study.results())
    return results[0] if is_single(network, data) and not study.parts else to_frame(results)
