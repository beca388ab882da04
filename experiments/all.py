"""Run the four studies in turn. `--minutes` is shared between them."""

import argparse
import time
from importlib import import_module

from experiments import study

SHARES = {"crosscheck": 2, "scaling": 3, "attacks": 4, "contours": 6}
"""Of the time that is left when each begins, so that the later ones gain what the earlier ones spare."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    began, weight, status = time.monotonic(), sum(SHARES.values()), 0
    for name, share in SHARES.items():
        module, parser = import_module(f"experiments.{name}"), argparse.ArgumentParser()
        module.add_arguments(parser)
        own = argparse.Namespace(**vars(parser.parse_args(["--data", str(args.data)])) | vars(args))
        own.minutes = (args.minutes - (time.monotonic() - began) / 60) * share / weight
        status |= module.run(own)
        weight -= share
    return status
