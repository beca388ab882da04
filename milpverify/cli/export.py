"""Write one sample's certify query, or with --minimize its attack, for another solver or verifier."""

import argparse

from milpverify.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NET SAMPLES --rows ROW [--minimize COST] [REGION...] [GOAL] --out FILE"
    options.add_network(parser)
    options.add_samples(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="ends in .lp, .mps or .vnnlib")
    options.add_cost(parser, required=False)
    options.add_region(parser)
    options.add_goal(parser)


def run(args: argparse.Namespace) -> int:
    from milpverify.api.functions import export
    from milpverify.api.options import QueryOptions

    query = options.keywords(args, QueryOptions)
    export(args.network, args.samples, args.labels, out=args.out, minimize=args.minimize, **query)
    return 0
