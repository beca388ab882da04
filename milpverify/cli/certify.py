"""Prove that no input in a region round each sample changes its class, or find one that does."""

import argparse

from milpverify.cli import options, study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NET SAMPLES REGION... [GOAL] [options]"
    options.add_network(parser)
    options.add_samples(parser)
    options.add_region(parser)
    parser.add_argument(
        "--sweep", type=float, metavar="STEP", help="cut a deformation's range into intervals and report each"
    )
    study.add_arguments(parser, "certify")


def run(args: argparse.Namespace) -> int:
    return study.run(args, None)
