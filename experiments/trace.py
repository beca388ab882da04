"""Trace labelled images into DIR/contours/NAME.npz, and copy the rows held out for tests to NAME_test.npz."""

import argparse
import sys
from pathlib import Path

import numpy as np

from experiments import study
from milpverify.contours.conventions import Tracing
from milpverify.errors import InputError
from milpverify.formats.contour_table import trace_images
from milpverify.formats.images import read_images


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="the data set, such as mnist or mpeg7")
    add("images", nargs="+", type=Path, metavar="IMAGES", help="whatever `milpverify contours` reads")
    study.add_data(parser)
    add("--test-share", type=study.positive, default=0.15, metavar="SHARE", help="default: 0.15")
    add("--seed", type=study.seed, default=0, metavar="N", help="of the split (default: 0)")


def run(args: argparse.Namespace) -> int:
    whole, test = (args.data / "contours" / f"{args.name}{part}.npz" for part in ("", "_test"))
    if whole.exists() or test.exists():
        raise InputError(f"{whole}: this data set exists, and networks may have been trained on its split")
    if args.test_share >= 1:
        raise InputError("--test-share must be below 1")
    contours = trace_images(read_images(args.images), Tracing(), lambda error: print(error, file=sys.stderr))
    if contours.labels is None:
        raise InputError(f"{args.images[0]}: training needs labels, from folders, file names or an array y")
    # Shorter names first, so that the class 10 follows the class 9.
    names = sorted(set(contours.labels), key=lambda name: (len(name) if name.isdecimal() else 0, name))
    points, classes = contours.points.astype(np.float32), np.array(list(map(names.index, contours.labels)))
    held_out = np.random.default_rng(args.seed).permutation(len(points))
    held_out = held_out[: max(1, round(args.test_share * len(points)))]
    whole.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(whole, X=points, y=classes, names=names)
    np.savez_compressed(test, X=points[held_out], y=classes[held_out])
    print(f"{whole}: {len(points)} contours in {len(names)} classes, {len(held_out)} of them held out")
    return 0
