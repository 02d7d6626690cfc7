"""A quick reader of well-formed little-endian DICOM headers, which picks out some elements and skips the rest.

It takes a tenth of pydicom's time. It repairs nothing: any header that it finds `Unusual` is left to pydicom.
"""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

# The value representations (VR) whose length takes 16 bits, and those whose length takes 32.
_SHORT_VRS = {vr.value.encode(): vr.value for vr in EXPLICIT_VR_LENGTH_16}
_LONG_VRS = {vr.value.encode(): vr.value for vr in EXPLICIT_VR_LENGTH_32}
_NUMBERS = {"US": struct.Struct("<H"), "UL": struct.Struct("<L"), "FD": struct.Struct("<d")}
_unpack_explicit = struct.Struct("<HH2sH").unpack_from
_unpack_implicit = struct.Struct("<HHL").unpack_from
_unpack_length = struct.Struct("<L").unpack_from
_ITEM = 0xFFFEE000
_END_OF_ITEM = 0xFFFEE00D
_END_OF_SEQUENCE = 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF


class Unusual(Exception):
    """The header bends a rule, or uses a rare form."""


class Element(NamedTuple):
    """An element, shaped like pydicom's. `value` is a list of numbers, a list of a sequence's items, or bytes."""

    VR: str | None
    value: Any


Elements = dict[int, Element]
# For each tag to keep, the VR as which to read it: a number's, "SQ", "private SQ", or None for its bytes.
Wanted = Mapping[int, str | None]


def read_elements(
    data: bytes, offset: int, implicit: bool, wanted: Wanted, stop: int, end: int = _UNDEFINED
) -> tuple[Elements, int]:
    """Read the wanted elements from `offset` up to `end`, or up to the first tag from `stop` on.

    Also return the offset at which they ended. Raise `struct.error` if `data` ends before that.
    """
    found, vr = Elements(), None
    while offset < end:
        if implicit:
            group, number, length = _unpack_implicit(data, offset)
        else:
            group, number, code, length = _unpack_explicit(data, offset)
        if (tag := group << 16 | number) >= stop:
            break
        offset += 8
        if not implicit and not (vr := _SHORT_VRS.get(code)):
            if not (vr := _LONG_VRS.get(code)):
                raise Unusual
            (length,), offset = _unpack_length(data, offset), offset + 4
        if length == _UNDEFINED:
            if vr not in (None, "SQ") or wanted.get(tag, "SQ") not in ("SQ", "private SQ"):
                raise Unusual
            items, offset = _read_items(data, offset, implicit, wanted if tag in wanted else {}, _UNDEFINED)
            if tag in wanted:
                found[tag] = Element("SQ", items)
            continue
        if tag in wanted:
            kind = wanted[tag]
            value = (
                data[offset : offset + length]
                if kind is None
                else _value(data, offset, length, implicit, vr, kind, wanted)
            )
            found[tag] = Element(vr, value)
        offset += length
    return found, offset


def _value(
    data: bytes, offset: int, length: int, implicit: bool, vr: str | None, kind: str, wanted: Wanted
) -> list[Any]:
    if (number := _NUMBERS.get(kind)) and vr in (None, kind):
        return [value for (value,) in number.iter_unpack(data[offset : offset + length])]
    if not number and (vr or kind) == "SQ":
        return _read_items(data, offset, implicit, wanted, offset + length)[0]
    raise Unusual


def _read_items(data: bytes, offset: int, implicit: bool, wanted: Wanted, end: int) -> tuple[list[Elements], int]:
    items = list[Elements]()
    while offset != end:
        group, number, length = _unpack_implicit(data, offset)
        tag, offset = group << 16 | number, offset + 8
        if tag == _END_OF_SEQUENCE and end == _UNDEFINED:
            break
        if tag != _ITEM or offset > end:
            raise Unusual
        item_end = _UNDEFINED if length == _UNDEFINED else offset + length
        item, offset = read_elements(data, offset, implicit, wanted, _ITEM, item_end)
        if length == _UNDEFINED and _unpack_implicit(data, offset) == (*divmod(_END_OF_ITEM, 2**16), 0):
            offset += 8
        elif offset != item_end:
            raise Unusual
        items.append(item)
    return items, offset
