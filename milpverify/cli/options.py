"""The options that several commands share. Their `dest`s are the keywords of the Python interface."""

import argparse
from collections.abc import Callable
from typing import Any

from milpverify.api.choices import GAP, METHODS, TIMEOUT, flag

COSTS_HELP = (
    "linf, l1, l2, l0, count+l1, count+l2, count+l2sq; for contours also rotation, translation-x, "
    "translation-y, translation, scale, shear"
)
DEFORMATIONS_HELP = {
    "rotate": "degrees, counter-clockwise about the origin",
    "translate_x": "shift along x",
    "translate_y": "shift along y",
    "scale": "uniform scale",
    "stretch": "scale of x alone",
    "shear": "x += s*y",
    "perspective": "p / (1 + g.p), each entry of g in the range",
}


def pair(text: str) -> tuple[float, float]:
    """Parse `A:B`."""
    try:
        first, second = map(float, text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected two numbers with a colon between, not {text!r}") from None
    return first, second


def pair_or_file(text: str) -> tuple[float, float] | str:
    try:
        return pair(text)
    except argparse.ArgumentTypeError:
        return text


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="an ONNX model")
    add_output_tensor(parser)


def add_output_tensor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        metavar="NAME",
        help="of several output tensors, the one that holds the scores or that Y means",
    )


def add_samples(parser: argparse.ArgumentParser) -> None:
    """SAMPLES, and the options of `add_selection`."""
    parser.add_argument("samples", metavar="SAMPLES", help="a table with a sample per row, .npy or .npz")
    add_selection(parser)


def add_selection(parser: argparse.ArgumentParser) -> None:
    """--rows and --labels."""
    add = _group(parser, "samples")
    add("--rows", metavar="0:20", help="rows to use, counted from 0, stop excluded (default: all)")
    add("--labels", metavar="FILE", help="the labels, if SAMPLES has none (default: the predictions)")


def add_region(parser: argparse.ArgumentParser) -> None:
    """The balls, the limits of `add_limits` and the deformations."""
    add = _group(parser, "balls round the sample (they intersect)")
    add("--linf", type=float, metavar="R", help="each input moves by at most R")
    add("--l1", type=float, metavar="R", help="the moves sum to at most R")
    add("--l2", type=float, metavar="R", help="the Euclidean distance is at most R")
    add("--l0", type=float, metavar="K", help="at most K inputs change; needs --input-range")
    add_limits(parser)
    add = _group(parser, "deformations of a contour (they combine, and --linf adds jitter)")
    for name, meaning in DEFORMATIONS_HELP.items():
        add(flag(name), type=pair, metavar="A:B", help=meaning)
    add("--bend", type=pair, metavar="MODES:R", help="waves along the normal, each weight within R of 0")
    add("--box", action="store_true", help="ask about the box that encloses the deformation instead")
    add("--layout", choices=("xxyy", "xyxy"), help="how a contour lies in the input (default: inferred)")


def add_limits(parser: argparse.ArgumentParser) -> None:
    """--input-range, --inputs and --weights."""
    add = _group(parser, "inputs")
    add(
        "--input-range",
        type=pair_or_file,
        metavar="LOW:HIGH",
        help="valid inputs: one range, or a file of one per input (default: unbounded)",
    )
    add("--inputs", metavar="0:120,130", help="only these inputs may change")
    add("--weights", metavar="FILE", help="a scale per input for costs and balls")


def add_goal(parser: argparse.ArgumentParser) -> None:
    """--target, --margin and --goal."""
    add = _group(parser, "goal (default: another class scores at least as high as the label)")
    add("--target", metavar="CLASS", help="this class scores at least as high as every other")
    add("--margin", type=float, metavar="M", help="win by at least M, on the scores before any softmax")
    add("--goal", action="append", metavar="'Y_3 <= 0.5'", help="a condition on the outputs; repeatable")


def add_cost(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--minimize", required=required, metavar="COST", help=COSTS_HELP)


def add_search(parser: argparse.ArgumentParser, command: str | None = None) -> None:
    """--timeout, --gap, --solver and --workers, and --method with the choices of `command`."""
    add = _group(parser, "search")
    if command:
        add("--method", metavar="M", help=f"{', '.join(METHODS[command])} (default: exact)")
    add("--timeout", type=float, metavar="S", help=f"seconds per sample or instance (default: {TIMEOUT:g})")
    if command not in ("certify", "verify"):
        add("--gap", type=float, metavar="G", help=f"relative gap that counts as optimal (default: {GAP:g})")
    add("--solver", metavar="NAME", help="highs (default), or one that PuLP finds: cbc, scip, gurobi, ...")
    add("--workers", type=positive_integer, metavar="N", help="cores to use (default: all)")


def add_run(parser: argparse.ArgumentParser) -> None:
    """--out and --scheduler."""
    add = _group(parser, "long runs")
    add("--out", metavar="FILE", help="save results as a table; the same command resumes it")
    add("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per line and nothing else")


def add_output(parser: argparse.ArgumentParser) -> None:
    """--json and --fail-on."""
    add_json(parser)
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=("violated", "unknown"),
        help="exit 1 if any result is so; repeatable",
    )


def keywords(args: argparse.Namespace, *kinds: type) -> dict[str, Any]:
    """The options that were given, among the keys of these typed dictionaries."""
    names = (name for kind in kinds for name in kind.__annotations__)
    return {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}


def start_worker(args: argparse.Namespace) -> None:
    """Call before any heavy import, so that a worker loads the search while this process reads files."""
    if not getattr(args, "scheduler", None):
        from milpverify.workers.pool import start_early

        start_early()


def _group(parser: argparse.ArgumentParser, title: str) -> Callable[..., argparse.Action]:
    return parser.add_argument_group(title).add_argument
