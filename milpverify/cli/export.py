"""Write one sample's certify query, or with --minimize its attack, for another solver or verifier."""

import argparse

from milpverify.api.options import ExportOptions
from milpverify.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_samples(parser, "--rows ROW [--minimize COST] [REGION...] [GOAL] --out FILE")
    options.add_options(parser, ExportOptions)


def run(args: argparse.Namespace) -> int:
    from milpverify.api.exporting import export

    export(args.network, args.samples, args.labels, **options.keywords(args, ExportOptions))
    return 0
