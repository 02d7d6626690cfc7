"""Local copies of what a small scan fetches from S3, so that reading the stacks needn't fetch it again."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardiqc_ray.io.locations import Location
from cardiqc_ray.io.s3 import HEAD_BYTES, S3Path

_FOLDER = "fetched"
_MOST_BYTES = 2**32
# Of the disk's free space.
_MOST_SHARE = 0.25


@contextmanager
def folder_for_copies(source: Location, private: Location, files: int) -> Iterator[Path | None]:
    """For a scan of this many files, if they fit. It is closed to other users, and goes when the command ends."""
    parent = private / _FOLDER if isinstance(private, Path) else None
    if parent:
        shutil.rmtree(parent, ignore_errors=True)  # That of a killed command.
    room = min(_MOST_BYTES, _MOST_SHARE * shutil.disk_usage(parent.parent if parent else tempfile.gettempdir()).free)
    if not (isinstance(source, S3Path) and 0 < files * HEAD_BYTES <= room):
        yield None
        return
    folder = parent.absolute() if parent else Path(tempfile.mkdtemp(prefix="cardiqc-"))
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
