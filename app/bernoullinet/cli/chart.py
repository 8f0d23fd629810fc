"""`bernoullinet chart`: charts as JSON, or their features as CSV, for one birth or a file of them."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Literal, NamedTuple

from bernoullinet.cli.common.files import check_output_path, open_output, open_table
from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.births import Birth, BirthOptions, Recipe, RecipeOptions
from bernoullinet.settings.reading import ColumnNames, ReadOptions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from bernoullinet.births.parsing import BirthAnnotations
    from bernoullinet.tables.table import Batch, Table

    BatchPairs = Iterator[tuple[Batch, "ParsedBatch"]]

_BIRTH_ONLY_FIELDS = [name for name in Birth.model_fields if name not in BirthOptions.model_fields]


class ParsedBatch(NamedTuple):
    births: "NDArray[np.float64]"
    is_valid: "NDArray[np.bool_]"
    annotations: "BirthAnnotations"


class ChartOptions(ReadOptions, BirthOptions, RecipeOptions):
    features: bool = False
    """Write the feature table as CSV instead of the charts as JSON."""
    keep: ColumnNames | None = None
    """The input columns to copy into the feature table. By default, all that are not birth columns."""
    missing: Literal["refuse", "drop"] = "refuse"
    """Whether an invalid birth in a file is an error (refuse) or is skipped (drop)."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", help="A table of births, AAF or Astro-Databank XML. Omit it to give one birth as flags."
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="The output file. Default: standard output.")
    add_option_flags(parser, Birth, skip=BirthOptions.model_fields)
    add_option_flags(parser, ChartOptions)


def run(args: argparse.Namespace) -> None:
    options = parse_option_flags(args, ChartOptions)
    birth = {name: getattr(args, name) for name in _BIRTH_ONLY_FIELDS if hasattr(args, name)}
    if bool(birth) == bool(args.file):
        message = "expected either a file of births or one birth, such as --date 1924-04-24 --time 20:00 --place Paris"
        raise InvalidInput(message, code="conflicting_settings" if birth else "missing_field")
    check_output_path(args.output, args.file)
    with ExitStack() as stack:
        if args.file:
            table = stack.enter_context(open_table(args.file, options))
        else:
            table = _build_single_birth_table(birth, options)
        chunks = _render_output(table, options)
        stack.enter_context(open_output(args.output)).writelines(chunks)


def _render_output(table: "Table", options: ChartOptions) -> Iterator[bytes]:
    from bernoullinet.births.detection import require_births
    from bernoullinet.charts.recipes import make_recipe
    from bernoullinet.tables.table import format_value_list

    if options.birth_times == "unknown" and not options.features:
        message = "birth_times: a chart requires a birth time; add --features for the features that need only a date"
        raise InvalidInput(message, code="conflicting_settings")
    reader = require_births(table, options if options.features else options.model_copy(update={"recipe": "natal"}))
    # Parse every birth before writing, so that a validation error leaves no partial output.
    parsed_batches = [ParsedBatch(*reader.read_batch(batch, drop=True), reader.annotations) for batch in table]
    if options.missing == "refuse":
        reader.row_errors.raise_if_errors()
    for reason, count in (table.skipped_counts + reader.dropped).items():
        print(f"bernoullinet: dropped {count:,}: {reason}", file=sys.stderr)
    if not any(parsed_batch.is_valid.any() for parsed_batch in parsed_batches):
        raise InvalidInput("expected births, found no valid row", code="no_rows")
    batch_pairs = zip(table, parsed_batches, strict=True)
    if options.features:
        for warning in reader.warnings:
            print(f"bernoullinet: {warning}", file=sys.stderr)
        return _render_feature_csv(table, batch_pairs, make_recipe(options, reader.has_events), reader.columns, options)
    used = {*reader.columns, *map(table.find_column, options.ignore)}
    unused = [name for column, name in enumerate(table.names) if column not in used]
    if unused and table.metadata.get("format") not in ("aaf", "astrodatabank"):
        print(f"bernoullinet: unused columns: {format_value_list(unused, 100)}", file=sys.stderr)
    return _render_chart_json(batch_pairs, options, with_row_numbers=table.filename is not None)


def _build_single_birth_table(birth: dict[str, str], options: ChartOptions) -> "Table":
    from bernoullinet.births.detection import build_births_table
    from bernoullinet.births.parsing import BirthAnnotations, parse_births

    columns = {field: [cell] for field, cell in birth.items()}
    parsed = parse_births(
        columns, options, houses=options.houses, birth_times=options.birth_times, annotations=BirthAnnotations()
    )
    if parsed.faults:
        (row_error,) = parsed.faults
        raise InvalidInput(f"--{row_error.column.replace('_', '-')}: {row_error.message}", code=row_error.code)
    return build_births_table([birth])


def _render_chart_json(batch_pairs: "BatchPairs", options: ChartOptions, with_row_numbers: bool) -> Iterator[bytes]:
    """Yield one JSON document. With `with_row_numbers`, each chart takes one line and has a `row` field."""
    import orjson

    from bernoullinet.charts.compute import compute_charts
    from bernoullinet.charts.recipes import BLOCK_ROWS

    prefix = b'{"charts": [\n'
    for batch, (births, is_valid, annotations) in batch_pairs:
        (valid_indices,) = is_valid.nonzero()
        for start in range(0, len(valid_indices), BLOCK_ROWS):
            indices = valid_indices[start : start + BLOCK_ROWS]
            charts = compute_charts(births[indices], options.houses, options.zodiac)
            texts = charts.serialize_json(map(annotations.serialize_row, indices.tolist()))
            if with_row_numbers:
                rows = batch.row_numbers[indices].tolist()
                texts = [b'{"row":%d,%b' % (row, text[1:]) for row, text in zip(rows, texts, strict=True)]
            else:
                texts = [orjson.dumps(orjson.loads(text), option=orjson.OPT_INDENT_2) for text in texts]
            yield prefix + b",\n".join(texts)
            prefix = b",\n"
    yield b"\n]}\n"


def _render_feature_csv(
    table: "Table", batch_pairs: "BatchPairs", recipe: Recipe, birth_columns: list[int], options: ChartOptions
) -> Iterator[bytes]:
    from bernoullinet.charts.recipes import iter_export_lines, list_export_columns
    from bernoullinet.tables.cells import fold_text
    from bernoullinet.tables.csv_text import format_csv_line

    names = list_export_columns(recipe)
    if options.keep is None:
        copied_columns = [column for column in range(len(table.names)) if column not in birth_columns]
    else:
        copied_columns = [table.require_column(name, "keep") for name in options.keep]
    feature_headers = set(names)
    copied_columns = [column for column in copied_columns if fold_text(table.names[column]) not in feature_headers]
    yield format_csv_line(names + [table.names[column] for column in copied_columns])
    for batch, (births, is_valid, _) in batch_pairs:
        copied_texts = map(batch.take(is_valid).get_texts, copied_columns)
        for line, *cells in zip(iter_export_lines(recipe, births[is_valid]), *copied_texts, strict=True):
            yield line.encode() + (b"," if copied_columns else b"") + format_csv_line(cells)
