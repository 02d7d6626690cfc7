"""Keep local copies of what a small scan fetches from S3, so that reading the stacks needn't fetch it again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.s3 import HEAD_BYTES, S3Path

_FOLDER = "fetched"
_MOST_BYTES = 2**32
_MOST_SHARE_OF_FREE_SPACE = 0.25


@contextmanager
def folder_for_copies(source: Location, private: Location, files: int) -> Iterator[Path | None]:
    """Give a folder for the copies of this many files, or None if they don't fit or aren't on S3.

    The folder is closed to other users, and is removed when the command ends. A run on S3 has none, since a kill would
    leave patients' files outside `private`.
    """
    if not isinstance(private, Path):
        yield None
        return
    folder = (private / _FOLDER).absolute()
    shutil.rmtree(folder, ignore_errors=True)  # A killed command may have left it.
    room = min(_MOST_BYTES, _MOST_SHARE_OF_FREE_SPACE * shutil.disk_usage(private).free)
    if not (isinstance(source, S3Path) and 0 < files * HEAD_BYTES <= room):
        yield None
        return
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
