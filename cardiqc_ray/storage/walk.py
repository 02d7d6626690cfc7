"""Every file under a folder, once."""

import os
import re
import stat
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from cardiqc_ray.core.manifest import Failure, Status
from cardiqc_ray.storage.retries import outage, patiently


class Listed(NamedTuple):
    """A file, with a stamp of its size and time or the reason why it can't be opened.

    `touched` also changes where a file is replaced by another of the same size and time.
    """

    path: str
    stamp: str | Failure
    touched: int = 0


def natural(name: str) -> list[str | int]:
    """A sort key that puts `slice2` before `slice10`."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def walk(root: Path, leave_out: Path | None = None) -> Iterator[Listed]:
    """Folder by folder, each one's files in any order. A folder that can't be listed comes as a failed file.

    Links are followed last and no folder is entered twice, so loops end and real folders keep their names.
    """
    # By their real paths, whether all that lies under them has been dealt with.
    trees = {leave_out.resolve(): True} if leave_out else {}
    starts = deque([""])
    while starts:
        start = starts.popleft()
        real = (root / start).resolve()
        if start and next((trees[one] for one in (real, *real.parents) if one in trees), False):
            continue
        trees[real], waiting = True, [""]
        while waiting:
            below, inner = waiting.pop(), list[tuple[str, bool]]()
            if below and trees.get(real / below):
                continue
            if not (yield from _list(root, start + below, inner)):
                trees[real / below] = False
            inner.sort(key=lambda one: (natural(one[0]), one[0]))
            starts += [f"{start}{below}{name}/" for name, is_link in inner if is_link]
            waiting += [f"{below}{name}/" for name, is_link in reversed(inner) if not is_link]


def _list(root: Path, folder: str, inner: list[tuple[str, bool]]) -> Generator[Listed, None, bool]:
    """Whether it could be listed. Its folders are added to `inner`, with whether each is a link."""
    try:
        entries = patiently(os.scandir, root / folder)
    except OSError as error:
        yield Listed(folder[:-1] or ".", Failure(Status.FAILED, f"the folder can't be listed: {error.strerror}"))
        return False
    try:
        with entries:
            for entry in entries:
                if listed := stamped(entry, folder + entry.name):
                    yield listed
                else:
                    inner.append((entry.name, entry.is_symlink()))
    except OSError as error:
        raise outage(error) from None
    return True


def stamped(file: Path | os.DirEntry[str], name: str) -> Listed | None:
    """None for a folder."""
    try:
        status = patiently(file.stat)
    except OSError as error:
        return Listed(name, Failure(Status.FAILED, f"the file or link can't be followed: {error.strerror}"))
    if stat.S_ISREG(status.st_mode):
        return Listed(name, f"{status.st_size}:{status.st_mtime_ns}", status.st_ctime_ns)
    return None if stat.S_ISDIR(status.st_mode) else Listed(name, Failure(Status.SKIPPED, "not a regular file"))
