"""Listing every file under a folder exactly once, whatever links lead to it."""

import os
import re
import stat
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from cardiqc_ray.core.manifest import Failure, Status
from cardiqc_ray.storage.retries import outage_error, with_retries


class Listed(NamedTuple):
    """A file that was found. Its `stamp` is its size and modification time, or the reason why it can't be opened.

    `touched` is its ctime in ns, which also changes when the file is replaced by another with the same stamp.
    """

    path: str
    stamp: str | Failure
    touched: int = 0


def natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that puts `slice2` before `slice10`."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def walk(root: Path, leave_out: Path | None = None) -> Iterator[Listed]:
    """Yield the files folder by folder, in any order within a folder. A folder that can't be listed is a failed file.

    Links are followed last and no folder is entered twice, so loops end and real folders keep their names.
    """
    # For a folder's real path, whether everything under it has been listed or is to be left out.
    covered = {leave_out.resolve(): True} if leave_out else {}
    starts = deque([""])
    while starts:
        start = starts.popleft()
        real = (root / start).resolve()
        if start and next((covered[folder] for folder in (real, *real.parents) if folder in covered), False):
            continue
        covered[real], waiting = True, [""]
        while waiting:
            below, subfolders = waiting.pop(), list[tuple[str, bool]]()
            if below and covered.get(real / below):
                continue
            if not (yield from _list(root, start + below, subfolders)):
                covered[real / below] = False
            subfolders.sort(key=lambda subfolder: (natural_sort_key(subfolder[0]), subfolder[0]))
            starts += [f"{start}{below}{name}/" for name, is_link in subfolders if is_link]
            waiting += [f"{below}{name}/" for name, is_link in reversed(subfolders) if not is_link]


def _list(root: Path, folder: str, subfolders: list[tuple[str, bool]]) -> Generator[Listed, None, bool]:
    """Yield a folder's files, and return whether it could be listed.

    The name of each subfolder, and whether it is a link, is appended to `subfolders`.
    """
    try:
        entries = with_retries(os.scandir, root / folder)
    except OSError as error:
        yield Listed(folder[:-1] or ".", Failure(Status.FAILED, f"the folder can't be listed: {error.strerror}"))
        return False
    try:
        with entries:
            for entry in entries:
                if listed := stat_file(entry, folder + entry.name):
                    yield listed
                else:
                    subfolders.append((entry.name, entry.is_symlink()))
    except OSError as error:
        raise outage_error(error) from None
    return True


def stat_file(file: Path | os.DirEntry[str], name: str) -> Listed | None:
    """Describe a file under the given `name`, or return None if it is a folder."""
    try:
        status = with_retries(file.stat)
    except OSError as error:
        return Listed(name, Failure(Status.FAILED, f"the file or link can't be followed: {error.strerror}"))
    if stat.S_ISREG(status.st_mode):
        return Listed(name, f"{status.st_size}:{status.st_mtime_ns}", status.st_ctime_ns)
    return None if stat.S_ISDIR(status.st_mode) else Listed(name, Failure(Status.SKIPPED, "not a regular file"))
