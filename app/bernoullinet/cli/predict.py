"""`bernoullinet predict`: writes a file's rows, each with its predicted probability and label."""

import argparse

from bernoullinet.cli.common import scoring
from bernoullinet.settings.training import PredictOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scoring.add_scoring_arguments(parser, PredictOptions)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.inference.scored_output import stream_scored_file
    from bernoullinet.inference.scoring import Scorer

    scoring.write_scored_file(args, PredictOptions, Scorer, stream_scored_file)
