"""Turn results that --out saved into one self-contained HTML page. Several files are compared."""

import argparse

from milpverify.cli import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="files that --out saved")
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    from milpverify.runs.report import write_report

    write_report(args.results, args.out)
    print(f"wrote {printable(args.out)}")
    return 0
