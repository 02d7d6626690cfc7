"""Uncompressed DICOM pixels: the scan notes where they lie, so that reading them needs no second look at the header."""

import math
import struct
from typing import IO

import numpy as np

from cardiqc_ray.archive.dicom.tags import Tags
from cardiqc_ray.core.manifest import StoredPixels
from cardiqc_ray.core.types import Array

_PIXEL_DATA = b"\xe0\x7f\x10\x00"
# By BitsAllocated and PixelRepresentation.
_DTYPES = {("8", "0"): "u1", ("8", "1"): "i1", ("16", "0"): "<u2", ("16", "1"): "<i2"}
_LONGEST_LEAD = 12


def locate_pixels(stream: IO[bytes], tags: Tags, shape: tuple[int, int, int]) -> StoredPixels | None:
    """With the stream at the pixels of a little-endian file. None unless they are plain grey values of that shape."""
    dtype, bits = _DTYPES.get((tags["BitsAllocated"], tags.get("PixelRepresentation", ""))), tags.get("BitsStored", "")
    grey = tags.get("SamplesPerPixel") == "1" and tags.get("PhotometricInterpretation") in (
        "MONOCHROME1",
        "MONOCHROME2",
    )
    if not (dtype and grey and bits.isdecimal() and 0 < int(bits) <= int(tags["BitsAllocated"])):
        return None
    stored = StoredPixels(stream.tell(), shape, dtype, int(tags["BitsAllocated"]) - int(bits))
    return stored if _lead(stream.read(_LONGEST_LEAD), _size(stored)) else None


def read_pixels(stream: IO[bytes], stored: StoredPixels) -> Array | None:
    """As pydicom gives them. None if they aren't where the scan saw them."""
    stream.seek(stored.offset)
    content = stream.read(_LONGEST_LEAD + (size := _size(stored)))
    if not (lead := _lead(content, size)) or len(content) < lead + size:
        return None
    pixels = np.frombuffer(content, stored.dtype, math.prod(stored.shape), lead).reshape(stored.shape)
    # The unused bits may hold anything, such as an overlay.
    return pixels << stored.unused_bits >> stored.unused_bits if stored.unused_bits else pixels


def _size(stored: StoredPixels) -> int:
    return math.prod(stored.shape) * int(stored.dtype[-1])


def _lead(content: bytes, size: int) -> int:
    """How many bytes precede the values, if `content` starts a PixelData element of that size. Else 0."""
    length = struct.pack("<L", size + size % 2)
    leads = (_PIXEL_DATA + vr + length for vr in (b"OW\0\0", b"OB\0\0", b""))
    return next((len(lead) for lead in leads if content.startswith(lead)), 0)
