"""Find the cheapest change to each sample that changes its class, and prove that none is cheaper."""

import argparse

from milpverify.api.options import AttackOptions
from milpverify.cli import study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser, "--minimize COST [REGION...] [GOAL] [options]", AttackOptions)


def run(args: argparse.Namespace) -> int:
    return study.run(args, args.minimize)
