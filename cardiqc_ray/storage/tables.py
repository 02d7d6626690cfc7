"""Parquet tables: their schemas, derived from the rows' types, and files that are written whole or not at all."""

from collections.abc import Mapping, Sequence
from datetime import date
from types import NoneType, UnionType
from typing import Union, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq

from cardiqc_ray.core.rows import NOT_A_COLUMN
from cardiqc_ray.storage.atomic import replacing
from cardiqc_ray.storage.locations import Location

# bool comes before int, of which it is a subclass.
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int32(), float: pa.float64(), str: pa.string(), date: pa.date32()}


def schema_of(row_type: type) -> pa.Schema:
    """Derive a table's schema from the `TypedDict` of its rows, so an empty or all-null table reads like any other."""
    hints = get_type_hints(row_type, include_extras=True)
    return pa.schema((name, _arrow_type(hint)) for name, hint in hints.items() if NOT_A_COLUMN not in get_args(hint))


def _arrow_type(hint: type) -> pa.DataType:
    if get_origin(hint) in (Union, UnionType):
        (hint,) = set(get_args(hint)) - {NoneType}
    if get_origin(hint) is list:
        return pa.list_(_arrow_type(*get_args(hint)))
    return next(arrow_type for python_type, arrow_type in _ARROW_TYPES.items() if issubclass(hint, python_type))


def table_of(rows: Sequence[Mapping[str, object]], row_type: type) -> pa.Table:
    """Make a table of rows. A column that a row lacks is null there."""
    return pa.Table.from_pylist(rows, schema_of(row_type))


def write_table(path: Location, table: pa.Table) -> None:
    with replacing(path) as draft:
        pq.write_table(table, draft)


def read_table(path: Location) -> pa.Table:
    return pq.read_table(pa.BufferReader(path.read_bytes()))


def with_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add the columns of `schema` that a table lacks, all null."""
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table
