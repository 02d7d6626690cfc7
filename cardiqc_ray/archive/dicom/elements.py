"""A quick walk over a well-formed little-endian DICOM header, which picks out some elements and skips the rest.

It takes a tenth of pydicom's time. It repairs nothing: any header that it finds `Unusual` is left to pydicom.
"""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

_SHORT = {vr.encode(): str(vr) for vr in (one.value for one in EXPLICIT_VR_LENGTH_16)}
_LONG = {vr.encode(): str(vr) for vr in (one.value for one in EXPLICIT_VR_LENGTH_32)}
_NUMBERS = {"US": struct.Struct("<H"), "UL": struct.Struct("<L"), "FD": struct.Struct("<d")}
_explicit = struct.Struct("<HH2sH").unpack_from
_implicit = struct.Struct("<HHL").unpack_from
_length = struct.Struct("<L").unpack_from
_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF


class Unusual(Exception):
    """The header bends a rule, or uses a rare form."""


class Element(NamedTuple):
    """As pydicom's. `value` is a list of numbers, a list of a sequence's items, or else the stored bytes."""

    VR: str | None
    value: Any


Elements = dict[int, Element]
# For each tag to keep, the VR as which to read it: a number's, "SQ", "private SQ", or None for its bytes.
Wanted = Mapping[int, str | None]


def read_elements(
    data: bytes, at: int, implicit: bool, wanted: Wanted, stop: int, end: int = _UNDEFINED
) -> tuple[Elements, int]:
    """The elements from `at` up to `end`, or up to the first tag from `stop` on, and where they ended.

    Raises `struct.error` if `data` ends before that.
    """
    found, vr = Elements(), None
    while at < end:
        if implicit:
            group, number, length = _implicit(data, at)
        else:
            group, number, code, length = _explicit(data, at)
        if (tag := group << 16 | number) >= stop:
            break
        at += 8
        if not implicit and not (vr := _SHORT.get(code)):
            if not (vr := _LONG.get(code)):
                raise Unusual
            (length,), at = _length(data, at), at + 4
        if length == _UNDEFINED:
            if vr not in (None, "SQ") or wanted.get(tag, "SQ") not in ("SQ", "private SQ"):
                raise Unusual
            items, at = _read_items(data, at, implicit, wanted if tag in wanted else {}, _UNDEFINED)
            if tag in wanted:
                found[tag] = Element("SQ", items)
            continue
        if tag in wanted:
            kind = wanted[tag]
            value = data[at : at + length] if kind is None else _value(data, at, length, implicit, vr, kind, wanted)
            found[tag] = Element(vr, value)
        at += length
    return found, at


def _value(data: bytes, at: int, length: int, implicit: bool, vr: str | None, kind: str, wanted: Wanted) -> list[Any]:
    if (number := _NUMBERS.get(kind)) and vr in (None, kind):
        return [value for (value,) in number.iter_unpack(data[at : at + length])]
    if not number and (vr or kind) == "SQ":
        return _read_items(data, at, implicit, wanted, at + length)[0]
    raise Unusual


def _read_items(data: bytes, at: int, implicit: bool, wanted: Wanted, end: int) -> tuple[list[Elements], int]:
    items = list[Elements]()
    while at != end:
        group, number, length = _implicit(data, at)
        tag, at = group << 16 | number, at + 8
        if tag == _END_OF_SEQUENCE and end == _UNDEFINED:
            break
        if tag != _ITEM or at > end:
            raise Unusual
        item_end = _UNDEFINED if length == _UNDEFINED else at + length
        item, at = read_elements(data, at, implicit, wanted, _ITEM, item_end)
        if length == _UNDEFINED and _implicit(data, at) == (*divmod(_END_OF_ITEM, 2**16), 0):
            at += 8
        elif at != item_end:
            raise Unusual
        items.append(item)
    return items, at
