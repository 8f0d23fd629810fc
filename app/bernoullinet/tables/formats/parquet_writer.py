"""Writes record batches as a Parquet file, one row group at a time."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from bernoullinet.tables.prefetch import prefetch_items

ROW_GROUP_BYTES = 2**24


def iter_parquet_chunks(names: Sequence[str], batches: Iterator[pa.RecordBatch]) -> Iterator[bytes]:
    """Yield a file of `batches`. It uses Snappy, since Arrow compresses on one thread and zstd takes twice as long."""
    first_batch = next(batches, pa.record_batch([pa.nulls(0, pa.string())] * len(names), names))
    dictionary_columns = [field.name for field in first_batch.schema if not pa.types.is_floating(field.type)]
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, first_batch.schema, compression="snappy", use_dictionary=dictionary_columns) as writer:
        for group in prefetch_items(_iter_row_groups(chain([first_batch], batches))):
            writer.write_table(group)
            yield sink.getvalue()
            sink.truncate(sink.seek(0))  # the writer tracks its own offset
    yield sink.getvalue()


def _iter_row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    for first_batch in batches:
        group, size = [first_batch], first_batch.nbytes
        while size < ROW_GROUP_BYTES and (batch := next(batches, None)):
            group.append(batch)
            size += batch.nbytes
        yield pa.Table.from_batches(group)
