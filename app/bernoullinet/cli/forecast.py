"""`bernoullinet forecast`: writes each birth's probability of the event in each period of a date range."""

import argparse

from bernoullinet.cli.common import scoring
from bernoullinet.settings.forecast import ForecastOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scoring.add_scoring_arguments(parser, ForecastOptions)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.forecasting.forecaster import Forecaster
    from bernoullinet.forecasting.output import stream_forecast_file

    scoring.write_scored_file(args, ForecastOptions, Forecaster, stream_forecast_file)
