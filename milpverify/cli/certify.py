"""Prove that no input in a region round each sample changes its class, or find one that does."""

import argparse

from milpverify.api.options import CertifyOptions
from milpverify.cli import study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser, "REGION... [GOAL] [options]", CertifyOptions, without=["gap"])


def run(args: argparse.Namespace) -> int:
    return study.run(args, None)
