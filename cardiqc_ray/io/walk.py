"""Every file under a folder, once."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Folder:
    """`names` are its files in natural order. `problem` says why it wasn't listed."""

    path: Path
    names: list[str]
    problem: str | None = None


def natural(name: str) -> list[str | int]:
    """A sort key that puts `slice2` before `slice10`."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def walk(root: Path, leave_out: Path | None = None) -> Iterator[Folder]:
    """Links are followed last and no folder is entered twice, so loops end and real folders keep their names."""
    entered = {leave_out.resolve()} if leave_out else set()
    waiting, links = [root], list[Path]()
    while waiting or links:
        folder = waiting.pop() if waiting else links.pop(0)
        if (real := folder.resolve()) in entered:
            continue
        entered.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: (natural(entry.name), entry.name))
        except OSError as error:
            yield Folder(folder, [], f"the folder can't be listed: {error.strerror}")
            continue
        inner = {entry.name: entry for entry in entries if os.path.isdir(entry)}  # noqa: PTH112 (never raises)
        links += [Path(entry) for entry in inner.values() if entry.is_symlink()]
        waiting += [Path(entry) for entry in reversed(inner.values()) if not entry.is_symlink()]
        yield Folder(folder, [entry.name for entry in entries if entry.name not in inner])
