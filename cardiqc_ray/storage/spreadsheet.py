"""CSV that a spreadsheet can open without running any of it."""

from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Without it, Excel reads UTF-8 as the system's own encoding.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[-=+@－＝＋＠])"


def encode_csv(table: pa.Table) -> bytes:
    """Encode a table as CSV. Text that would start a formula gets an apostrophe, and lists are joined by spaces."""
    content = BytesIO()
    content.write(_BYTE_ORDER_MARK)
    pyarrow.csv.write_csv(pa.table(list(map(_as_safe_text, table.columns)), table.column_names), content)
    return content.getvalue()


def _as_safe_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column, " ")
    return pc.replace_substring_regex(column, _FORMULA, r"'\1") if pa.types.is_string(column.type) else column
