"""Rerun a study, a benchmark or the training of its networks: python -m experiments NAME --help."""

import argparse
import os
import sys
from importlib import import_module

from milpverify.cli import BAD_INPUT, INTERRUPTED, Parser, printable
from milpverify.errors import InputError
from milpverify.workers.pool import ONE_THREAD

STUDIES = {
    "contours": "robustness of contour classifiers to rotation and translation",
    "attacks": "the linear against the quadratic objective on deep networks",
    "scaling": "solving time against depth, width and unstable ReLUs, and each stage's share",
    "crosscheck": "incomplete verifiers and attacks as a share of the exact minimum",
}
COMMANDS = {
    **STUDIES,
    "all": "the four studies above",
    "benchmark": "milpverify beside other verifiers on a list of instances",
    "reach": "how many minimal attacks are proved optimal in time",
    "witnesses": "whether witnesses keep their class in onnxruntime, PyTorch and float64",
    "tune": "better values for milpverify/tuning.py",
    "commands": "the time and memory of every command, on small and large inputs",
    "convolutions": "time and memory against image side and channels, and attacks on large models",
    "page": "write README.md anew from the tables beside it",
    "trace": "turn images into the contours of a data folder",
    "train": "train the classifiers of a data folder (needs PyTorch)",
}


def main(words: list[str]) -> int:
    listing = "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog="python -m experiments",
        description=f"{__doc__}\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=COMMANDS, metavar="NAME")
    try:
        name = parser.parse_args(words[:1]).name
        command = import_module(f"experiments.{name}")
        parser = Parser(prog=f"python -m experiments {name}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        return command.run(parser.parse_args(words[1:]))
    except (InputError, OSError) as error:
        print(f"experiments: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("experiments: interrupted; the same command resumes", file=sys.stderr)
        return INTERRUPTED


if __name__ == "__main__":
    if sys.argv[1:2] != ["train"]:
        os.environ.update(ONE_THREAD)  # this process only waits, and must not take a core from a solver
    sys.exit(main(sys.argv[1:]))
