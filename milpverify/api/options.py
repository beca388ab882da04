"""Every option, declared once: its keyword and type, its command-line form and help, its default and check.

The typed dictionaries give the public functions their static types, and `cli.options` builds its parsers
from them. Checks that need the network or several options are in `queries`. This module loads no NumPy,
so that `--help` is quick.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Required, TypeAlias, TypedDict

from milpverify.api import values
from milpverify.records import INCOMPLETE_METHODS, STAGES

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FilePath: TypeAlias = str | PathLike[str]
Range: TypeAlias = tuple[float, float]
Indices: TypeAlias = str | int | slice | Iterable[int]
Ranges: TypeAlias = "tuple[ArrayLike, ArrayLike] | FilePath | None"
Data: TypeAlias = "FilePath | ArrayLike"
Options: TypeAlias = Mapping[str, Any]

EXACT_METHODS = ("exact", "milp")
METHODS = {
    **dict.fromkeys(("certify", "verify", "bounds"), (*EXACT_METHODS, *INCOMPLETE_METHODS)),
    "attack": (*EXACT_METHODS, "heuristic", "fgsm", "bim", "pgd", "jsma"),
}
SCALING_ROWS = 5


class Option(NamedTuple):
    """An option without `help` exists only in Python. `group` is its heading in `--help`.

    `parse` reads its word on the command line, and `action` and `choices` are those of argparse. A `setting`
    is a field of `Settings`, which a stored run must share with the run that resumes it.
    """

    metavar: str | None = None
    help: str = ""
    default: Any = None
    check: Callable[[str, Any], Any] | None = None
    parse: Callable[[str], Any] | None = None
    group: str = ""
    action: str = "store"
    choices: Sequence[str] | None = None
    setting: bool = False


_FINITE, _BELOW_ONE = partial(values.number, below=inf), partial(values.number, below=1)
_FROM_ZERO = partial(values.whole, least=0)
_positive = partial(Option, parse=float, check=partial(values.number, positive=True))
_count = partial(Option, "N", parse=values.positive_integer, check=values.whole)
_ball = partial(Option, parse=float, check=_FINITE, group="balls round the sample (they intersect)")
_input = partial(Option, group="inputs")
_contour = partial(Option, group="deformations of a contour (they combine, and --linf adds jitter)")
_range = partial(_contour, "A:B", parse=values.pair)
_search = partial(Option, group="search", setting=True)
_generator = partial(Option, group="generated networks")
_sizes = partial(_generator, parse=values.positive_integers, check=values.sizes)
_goal = partial(Option, group="goal (default: another class scores at least as high as the label)")
_long = partial(Option, group="long runs")
_claims = partial(Option, group="claims")

_ABLATION = Option(default=True, check=values.switch, setting=True)
_ROWS = Option("0:20", "rows to use, counted from 0, stop excluded (default: all)", ":", group="samples")
_STAGES = f"all, or some of {', '.join(STAGES)}: the search up to and including each"
_RANGES = "valid inputs: one range, or a file of one per input"
_INPUT_RANGE = _input("LOW:HIGH", f"{_RANGES} (default: unbounded)", (-inf, inf), parse=values.pair_or_file)
_MINIMIZE = Option(
    "COST",
    "linf, l1, l2, l0, count+l1, count+l2, count+l2sq; for contours also rotation, translation-x, "
    "translation-y, translation, scale, shear",
)


class ModelOptions(TypedDict, total=False):
    output: Annotated[
        str | None, Option("NAME", "of several output tensors, the one that holds the scores or that Y means")
    ]


class BallOptions(TypedDict, total=False):
    linf: Annotated[float | None, _ball("R", "each input moves by at most R")]
    l1: Annotated[float | None, _ball("R", "the moves sum to at most R")]
    l2: Annotated[float | None, _ball("R", "the Euclidean distance is at most R")]
    l0: Annotated[float | None, _ball("K", "at most K inputs change; needs --input-range")]


class DeformationOptions(TypedDict, total=False):
    rotate: Annotated[Range | None, _range("degrees, counter-clockwise about the origin")]
    translate_x: Annotated[Range | None, _range("shift along x")]
    translate_y: Annotated[Range | None, _range("shift along y")]
    scale: Annotated[Range | None, _range("uniform scale")]
    stretch: Annotated[Range | None, _range("scale of x alone")]
    shear: Annotated[Range | None, _range("x += s*y")]
    perspective: Annotated[Range | None, _range("p / (1 + g.p), each entry of g in the range")]
    bend: Annotated[
        tuple[int, float] | None,
        _contour("MODES:R", "waves along the normal, each weight within R of 0", parse=values.pair),
    ]


class QueryOptions(ModelOptions, BallOptions, DeformationOptions, total=False):
    """What `certify`, `attack` and `export` ask about each sample."""

    rows: Annotated[Indices | None, _ROWS]
    input_range: Annotated[Ranges, _INPUT_RANGE]
    inputs: Annotated[Indices | None, _input("0:120,130", "only these inputs may change (default: all)", ":")]
    weights: Annotated["Data | None", _input("FILE", "a scale per input for costs and balls", 1.0)]
    box: Annotated[
        bool, _contour(help="ask about the box that encloses the deformation instead", action="store_true")
    ]
    layout: Annotated[
        str | None,
        _contour(help="how a contour lies in the input (default: inferred)", choices=("xxyy", "xyxy")),
    ]
    target: Annotated[int | str | None, _goal("CLASS", "this class scores at least as high as every other")]
    margin: Annotated[
        float | None, _goal("M", "win by at least M, on the scores before any softmax", 0.0, _FINITE, float)
    ]
    goal: Annotated[
        str | Sequence[str] | None,
        _goal("'Y_3 <= 0.5'", "a condition on the outputs; repeatable", (), values.texts, action="append"),
    ]


class MethodOptions(TypedDict, total=False):
    """Its help and its check are made from `METHODS`, as they depend on the command."""

    method: Annotated[str, _search("M", "one of METHODS", "exact")]


class SolvingOptions(ModelOptions, total=False):
    """How long, how exactly and where to solve."""

    timeout: Annotated[float, _positive("S", "seconds per sample or instance", 60.0, group="search")]
    gap: Annotated[float, _search("G", "relative gap that counts as optimal", 1e-4, _BELOW_ONE, float)]
    solver: Annotated[str, _search("NAME", "highs, or PuLP's cbc, scip, gurobi...", "highs", values.solver)]
    workers: Annotated[int | None, _count("cores to use (default: all)", group="search")]
    scheduler: Annotated[str | None, _long("ADDRESS", "run on this dask.distributed cluster")]


class SearchOptions(MethodOptions, SolvingOptions, total=False):
    """The keywords of `bounds`. These five switch off stages of the exact search, for ablations."""

    attacks: Annotated[bool, _ABLATION]
    bounds: Annotated[str, Option(default="crown", check=values.bound_method, setting=True)]
    conditioning: Annotated[bool, _ABLATION]
    semidefinite: Annotated[bool, _ABLATION]
    splitting: Annotated[bool, _ABLATION]


class StoreOptions(TypedDict, total=False):
    out: Annotated[FilePath | None, _long("FILE", "save results as a table; the same command resumes it")]


class VerifyOptions(SearchOptions, StoreOptions):
    """The keywords of `verify`."""


class CertifyOptions(QueryOptions, VerifyOptions, total=False):
    sweep: Annotated[
        float | None, _positive("STEP", "cut a deformation's range into intervals and report each")
    ]


class AttackOptions(QueryOptions, VerifyOptions):
    minimize: Annotated[str, _MINIMIZE]


class ExportOptions(QueryOptions, total=False):
    out: Annotated[Required[FilePath], Option("FILE", "ends in .lp, .mps or .vnnlib")]
    minimize: Annotated[str | None, _MINIMIZE]


class CrosscheckOptions(QueryOptions, VerifyOptions, total=False):
    claims: Annotated[
        FilePath | None, _claims("FILE", "a table of verdicts, radii, distances or bounds, or a result file")
    ]
    counterexamples: Annotated[
        FilePath | None, _claims("DIR", "VNN-COMP's counterexample files (default: beside --claims)")
    ]
    tool: Annotated[
        str | Sequence[str] | None,
        _claims(
            "'NAME=COMMAND {onnx} {vnnlib}'",
            "run this verifier, without a shell; {timeout} and {result} are filled in too; repeatable",
            check=values.texts,
            action="append",
        ),
    ]
    minimize: Annotated[str | None, _MINIMIZE]


class GeneratorOptions(TypedDict, total=False):
    """The shapes of the networks that `scaling` generates."""

    widths: Annotated[Iterable[int], _sizes("10,20", "ReLUs in a layer", (10, 20))]
    depths: Annotated[Iterable[int], _sizes("50,100", "hidden layers", (2, 5, 10, 20))]
    input_size: Annotated[int, _count("inputs (default: the width)", group="generated networks")]
    switching: Annotated[float, _generator("SHARE", "share of ReLUs that switch", 1, values.share, float)]


class ScalingOptions(GeneratorOptions, SolvingOptions, StoreOptions, total=False):
    seed: Annotated[int, _generator("N", "of the networks and of random samples", 0, _FROM_ZERO, int)]
    samples: Annotated[
        Data,
        Option("FILE", "a table, .npy or .npz (default: random points of the input range)", group="samples"),
    ]
    rows: Annotated[Indices, _ROWS._replace(help=_ROWS.help.replace("all", f"0:{SCALING_ROWS}"))]
    input_range: Annotated[
        Ranges, _INPUT_RANGE._replace(help=f"{_RANGES} (default: 0:1 for generated networks)")
    ]
    minimize: Annotated[str, _MINIMIZE._replace(default="linf")]
    stages: Annotated[str | Iterable[str], Option("LIST", _STAGES, "splitting", values.stages)]


def declared(kind: type) -> dict[str, Option]:
    """The options of one of the typed dictionaries above, by keyword."""
    return {name: hint.__metadata__[0] for name, hint in kind.__annotations__.items()}


BALLS, DEFORMATIONS = tuple(declared(BallOptions)), tuple(declared(DeformationOptions))
SETTINGS = tuple(name for name, each in declared(SearchOptions).items() if each.setting)
_OPTIONS = declared(CertifyOptions) | declared(CrosscheckOptions) | declared(ScalingOptions)


def option(options: Options, name: str) -> Any:
    """The option's value after its check or, if it was not given, its default."""
    declaration = _OPTIONS[name]
    value = options.get(name, declaration.default)
    return declaration.check(name, value) if declaration.check and value is not None else value


def given(options: Options, kind: Any) -> dict[str, Any]:
    """The options that are not None. A misspelt one must not be ignored, as it would change the question."""
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"unexpected keyword {name!r}; the keywords are {', '.join(declared(kind))}")
    return {name: value for name, value in options.items() if value is not None}
