"""The sizes beyond which an input is refused from its header alone. All are far from those of any real exam."""

import math

from cardiqc_ray.core.errors import BadInput, NotOurs

MAX_SIDE_PIXELS = 4096
MAX_SLICES = 256
MAX_FRAMES = 256
MAX_VOXELS = 2**29
MAX_FILE_BYTES = 2**31
MAX_ZIP_BYTES = 2**39
MIN_SIDE_PIXELS = 32


def check_size(frames: int, slices: int, rows: int, columns: int) -> None:
    """Raise an `InputError` if an image of this size is empty, too large or too small."""
    if not min(frames, slices, rows, columns) > 0:
        raise BadInput("the image has no pixels")
    for count, limit, unit in (
        (max(rows, columns), MAX_SIDE_PIXELS, "pixels a side"),
        (slices, MAX_SLICES, "slices"),
        (frames, MAX_FRAMES, "frames"),
        (math.prod((frames, slices, rows, columns)), MAX_VOXELS, "voxels"),
    ):
        if count > limit:
            raise BadInput(f"too large: {count:,} {unit}, and the limit is {limit:,}")
    if min(rows, columns) < MIN_SIDE_PIXELS:
        raise NotOurs(f"too small to show a heart: under {MIN_SIDE_PIXELS} pixels a side")


def check_unpacked(size: int, limit: int = MAX_FILE_BYTES) -> None:
    """Raise `BadInput` if a file unpacks to more than `limit` bytes."""
    if size > limit:
        raise BadInput(f"too large: it unpacks to more than the limit of {limit / 2**30:g} GiB")
