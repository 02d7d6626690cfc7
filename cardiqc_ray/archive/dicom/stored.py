"""Read uncompressed DICOM pixels directly. The scan notes where they lie, so the header needn't be parsed again."""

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
_LONGEST_ELEMENT_HEADER_BYTES = 12


def locate_pixels(stream: IO[bytes], tags: Tags, shape: tuple[int, int, int]) -> StoredPixels | None:
    """Note where the pixels lie, or return None unless they are plain grey values of that shape.

    The stream must be that of a little-endian file, and stand at its pixel data.
    """
    dtype, bits = _DTYPES.get((tags["BitsAllocated"], tags.get("PixelRepresentation", ""))), tags.get("BitsStored", "")
    grey = tags.get("SamplesPerPixel") == "1" and tags.get("PhotometricInterpretation") in (
        "MONOCHROME1",
        "MONOCHROME2",
    )
    if not (dtype and grey and bits.isdecimal() and 0 < int(bits) <= int(tags["BitsAllocated"])):
        return None
    stored = StoredPixels(stream.tell(), shape, dtype, int(tags["BitsAllocated"]) - int(bits))
    return stored if _element_header_bytes(stream.read(_LONGEST_ELEMENT_HEADER_BYTES), _size_bytes(stored)) else None


def read_pixels(stream: IO[bytes], stored: StoredPixels) -> Array | None:
    """Return the pixels as pydicom would, or None if they aren't where the scan saw them."""
    stream.seek(stored.offset)
    content = stream.read(_LONGEST_ELEMENT_HEADER_BYTES + (size := _size_bytes(stored)))
    if not (header := _element_header_bytes(content, size)) or len(content) < header + size:
        return None
    pixels = np.frombuffer(content, stored.dtype, math.prod(stored.shape), header).reshape(stored.shape)
    # The unused bits may hold anything, such as an overlay.
    return pixels << stored.unused_bits >> stored.unused_bits if stored.unused_bits else pixels


def _size_bytes(stored: StoredPixels) -> int:
    return math.prod(stored.shape) * int(stored.dtype[-1])


def _element_header_bytes(content: bytes, size: int) -> int:
    """Return how many bytes precede the values, or 0 unless `content` starts a PixelData element of that size."""
    length = struct.pack("<L", size + size % 2)
    headers = (_PIXEL_DATA + vr + length for vr in (b"OW\0\0", b"OB\0\0", b""))
    return next((len(header) for header in headers if content.startswith(header)), 0)
