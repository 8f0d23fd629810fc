"""`bernoullinet evaluate`: computes a saved version's metrics on newly labelled rows."""

import argparse
import json

from bernoullinet.cli.common.arguments import add_device_argument, add_input_argument, add_store_argument
from bernoullinet.cli.common.files import open_table
from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.settings.training import EvaluateOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument("--model", required=True, metavar="NAME", help="The model to score.")
    parser.add_argument("--version", type=int, metavar="N", help="Its version. Default: the live one.")
    parser.add_argument("--against", type=int, metavar="N", help="Another version, to compare on the same rows.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    add_store_argument(parser)
    add_device_argument(parser)
    add_option_flags(parser, EvaluateOptions)


def run(args: argparse.Namespace) -> None:
    options = parse_option_flags(args, EvaluateOptions)
    from bernoullinet.evaluation.versions import VersionEvaluator
    from bernoullinet.reports.text import format_evaluation
    from bernoullinet.store.model_store import Store

    evaluator = VersionEvaluator(Store(args.models), args.model, args.version, args.against, args.device)
    with open_table(args.file, options) as table:
        evaluation = evaluator.evaluate(table, options, None, args.signal_guard.raise_if_signaled)
    print(json.dumps(evaluation) if args.json else format_evaluation(evaluation))
