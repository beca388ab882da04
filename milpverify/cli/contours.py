"""Trace the outer contour of the largest shape in each image, and write them as a table of samples.

Give the conventions that the network was trained with.
"""

import argparse
import sys
from pathlib import Path

from milpverify.api.values import positive_integer
from milpverify.cli import printable
from milpverify.cli.options import keywords
from milpverify.cli.output import progress
from milpverify.contours.conventions import CHOICES, Tracing
from milpverify.wording import flag

MEANINGS = {
    "centre": "what goes to the origin: the points' mean, or the middle of the area, box or image",
    "normalise": "what becomes 1: the largest or RMS radius, largest coordinate, perimeter or image side",
    "start": "the first point, as the image is seen",
    "direction": "counter-clockwise or clockwise, as the image is seen",
    "y_axis": "which way y grows in the image",
    "layout": "all x and then all y, or in pairs",
    "foreground": "the shape's shade; auto takes the opposite of the image's border",
}
ALIASES = {"centre": ["--center"], "normalise": ["--normalize", "--scale"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "images", nargs="+", type=Path, metavar="IMAGES", help="image files, folders, or .npy and .npz arrays"
    )
    add("--out", type=Path, metavar="FILE", help=".csv, .tsv or .npz (default: CSV on standard output)")
    add("--plot", type=Path, metavar="FILE", help="draw the first contours with their start points")
    add("--skip-blank", action="store_true", help="name images that have no shape, and go on without them")
    add(
        "--label-from",
        choices=("auto", "folder", "name", "none"),
        default="auto",
        help="the folder's name, or the file's less its number (default: folders if there are several)",
    )
    add(
        "--classes",
        metavar="FIRST,SECOND,...",
        help="write labels as indices into the model's classes, listed here or on the lines of a file",
    )
    add = parser.add_argument_group("conventions").add_argument
    add(
        "--points", type=positive_integer, metavar="N", help=f"points per contour (default: {Tracing.points})"
    )
    for name, choices in CHOICES.items():
        flags = [flag(name), *ALIASES.get(name, [])]
        add(*flags, choices=choices, help=f"{MEANINGS[name]} (default: {choices[0]})")
    add("--threshold", type=float, metavar="T", help="from 0, the darkest pixel, to 1 (default: automatic)")


def run(args: argparse.Namespace) -> int:
    from milpverify.formats.contour_table import check_destination, read_classes, trace_images
    from milpverify.formats.images import read_images
    from milpverify.plots.contours import plot_contours
    from milpverify.plots.figures import check_plot

    tracing = Tracing(**keywords(args, Tracing))
    known = None if args.classes is None else read_classes(args.classes)
    if args.out:
        check_destination(args.out, args.images)
    if args.plot:
        check_plot(args.plot, args.images)
    skip = (lambda error: _note(f"skipped {error}")) if args.skip_blank else None
    with progress(read_images(args.images, args.label_from), None, "tracing") as images:
        contours = trace_images(images, tracing, skip)
    table = contours if known is None else contours.indexed(known)
    if args.out:
        table.save(args.out)
        classes = f" in {len(set(contours.labels))} classes" if contours.labels else " without labels"
        _note(f"{args.out}: {len(contours.names)} contours of {tracing.points} points{classes}")
    else:
        sys.stdout.write(table.text())
    if args.plot:
        plot_contours(args.plot, contours.points, contours.layout, contours.labels)
    return 0


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
