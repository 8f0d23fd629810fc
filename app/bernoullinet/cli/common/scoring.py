"""What `predict` and `forecast` share: their arguments, their model and input file, and their output."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bernoullinet.cli.common.arguments import add_device_argument, add_input_argument, add_store_argument
from bernoullinet.cli.common.files import check_output_path, open_output, open_table
from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.settings.reading import ReadOptions

if TYPE_CHECKING:
    from bernoullinet.encoding.encoder import FeatureReader
    from bernoullinet.inference.model import Model

FORMAT_BY_SUFFIX = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def add_scoring_arguments(parser: argparse.ArgumentParser, options_class: type[ReadOptions]) -> None:
    add_input_argument(parser)
    parser.add_argument("--model", required=True, metavar="NAME", help="The model to use.")
    parser.add_argument("--version", type=int, metavar="N", help="Its version. Default: the live one.")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="The output file, written atomically: CSV, or .parquet or .jsonl by extension. Default: standard output.",
    )
    add_store_argument(parser)
    add_device_argument(parser)
    add_option_flags(parser, options_class)


def write_scored_file(
    args: argparse.Namespace,
    options_class: type[ReadOptions],
    scorer_class: Any,
    stream_file: Callable[..., Iterator[bytes]],
) -> None:
    """Write `stream_file(scorer, format)` for a Scorer or a Forecaster of the input file, and print its notices."""
    check_output_path(args.output, args.file, FORMAT_BY_SUFFIX)
    options = parse_option_flags(args, options_class)
    from bernoullinet.network.devices import resolve_device
    from bernoullinet.store.model_store import Store

    model = Store(args.models).load(args.model, args.version, resolve_device(args.device))
    with open_table(args.file, options) as table:
        scorer = scorer_class(table, model, options, args.signal_guard.raise_if_signaled)
        chunks = stream_file(scorer, FORMAT_BY_SUFFIX.get(Path(args.output or "-").suffix.lower(), "csv"))
        with open_output(args.output) as target:
            target.writelines(chunks)
    _print_notices(scorer.reader, model, scorer.notices.get("caveat"))


def _print_notices(reader: "FeatureReader", model: "Model", caveat: str | None) -> None:
    from bernoullinet.tables.table import format_reason_counts

    if dropped_counts := reader.drop_counts:
        print(f"Dropped rows: {dropped_counts.total():,} ({format_reason_counts(dropped_counts)}).", file=sys.stderr)
    if counts := reader.outliers.uncertain_time_counts:
        print(f"Suspect birth times: {sum(counts.values()):,} ({format_reason_counts(counts)}).", file=sys.stderr)
    for line in reader.outliers.format_lines():
        print(line, file=sys.stderr)
    evidence = model.report.get("evidence")
    if evidence and evidence["summary"] and evidence["verdict"] != "not_tested":
        print(f"Verdict on this model: {evidence['verdict'].replace('_', ' ')}. {evidence['summary']}", file=sys.stderr)
    if caveat:
        print(f"Caveat: {caveat}", file=sys.stderr)
