"""Atomic writes: a file is whole or absent, whenever the process or its machine dies."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.s3 import S3Path

DRAFT = ".cardiqc-draft"


@contextmanager
def replacing(path: Location) -> Iterator[IO[bytes]]:
    """Open a draft file to write to, which takes the place of `path` when the block ends without an error.

    On a disk the draft is a hidden file, which Parquet readers and globs skip. The draft of an S3 object has no name,
    so a killed process leaves nothing in the temporary folder.
    """
    if isinstance(path, S3Path):
        with TemporaryFile() as file:
            yield file
            path.write_from(file)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}{DRAFT}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that a killed command left under `folder`."""
    for draft in folder.rglob(f".*{DRAFT}"):
        draft.unlink()


def write_bytes(path: Location, content: bytes) -> None:
    if isinstance(path, S3Path):
        path.write_bytes(content)
        return
    with replacing(path) as draft:
        draft.write(content)


def write_json(path: Location, content: object) -> None:
    write_bytes(path, json_bytes(content))


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()
