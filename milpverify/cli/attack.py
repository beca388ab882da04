"""Find the cheapest change to each sample that changes its class, and prove that none is cheaper."""

import argparse

from milpverify.cli import options, study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NET SAMPLES --minimize COST [REGION...] [GOAL] [options]"
    options.add_network(parser)
    options.add_samples(parser)
    options.add_cost(parser)
    options.add_region(parser)
    study.add_arguments(parser, "attack")


def run(args: argparse.Namespace) -> int:
    return study.run(args, args.minimize)
