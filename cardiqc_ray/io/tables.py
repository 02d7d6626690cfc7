"""Parquet files, written whole or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from cardiqc_ray.core.types import Row
from cardiqc_ray.io.atomic import replacing
from cardiqc_ray.io.locations import Location

_ROWS_PER_GROUP = 10_000


def write_table(path: Location, rows: list[Row] | pa.Table, schema: pa.Schema | None = None) -> None:
    with replacing(path) as draft:
        pq.write_table(pa.Table.from_pylist(rows, schema) if isinstance(rows, list) else rows, draft)


@contextmanager
def growing_table(path: Location, schema: pa.Schema) -> Iterator[Callable[[list[Row]], None]]:
    """Gives a way to add rows. Few are held in memory, and the file appears only when it is whole."""
    waiting = list[Row]()
    with replacing(path) as draft, pq.ParquetWriter(draft, schema) as writer:

        def add(rows: list[Row], least: int = _ROWS_PER_GROUP) -> None:
            waiting.extend(rows)
            if len(waiting) >= least:
                writer.write_table(pa.Table.from_pylist(waiting, schema))
                waiting.clear()

        yield add
        add([], 0)


def read_table(path: Location) -> pa.Table:
    return pq.read_table(pa.BufferReader(path.read_bytes()))


def with_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the columns of `schema` that it lacks, all null."""
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table
