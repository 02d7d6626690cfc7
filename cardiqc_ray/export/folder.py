"""Publishing an export in its folder, which shows a whole export or none, and loses no file of the user's."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.export.cases import File
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.folders import claim

_FILE_LIST = ".cardiqc-files"
_STAGING_FOLDER = ".cardiqc-unfinished"


def publish(out: Path, files: Iterable[File]) -> None:
    """Replace the export in `out`, once all the new `files` have been made.

    Files appear in their order and are removed in the reverse order, so the last is there only when all are.
    """
    with claim(out, "export"):
        stage, earlier, names = out / _STAGING_FOLDER, _read_file_list(out), dict[str, str]()
        shutil.rmtree(stage, ignore_errors=True)
        try:
            for name, digest in earlier.items():
                if (out / name).is_file() and _digest((out / name).read_bytes()) != digest:
                    raise UsageError(
                        f"{out / name} was changed after the last export, and would be lost. "
                        "Move it away, or choose another --out."
                    )
            for name, content in files:
                if not _lies_in(out, name) or (name not in earlier and os.path.lexists(out / name)):
                    raise UsageError(
                        f"{out / name} is in the way, and isn't cardiqc's. Move it, or choose another --out."
                    )
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(content)
                names[name] = _digest(content)
            for name in reversed(earlier):
                _remove(out, name)
            write_json(out / _FILE_LIST, names)
            for name in names:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).replace(out / name)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def count_foreign(out: Path) -> int:
    """Count the visible files in `out` that are no part of its export."""
    ours = set(_read_file_list(out))
    others = (path for path in out.rglob("[!.]*") if path.relative_to(out).as_posix() not in ours)
    return sum(not path.is_dir() for path in others)


def _read_file_list(out: Path) -> dict[str, str]:
    """Map the name of each file of the last export, in their order, to its hash."""
    try:
        names = json.loads((out / _FILE_LIST).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        names = None
    if not isinstance(names, dict):
        raise UsageError(f"{out / _FILE_LIST}, the list of the last export's files, is damaged. Choose another --out.")
    return names


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _lies_in(out: Path, name: str) -> bool:
    """Return whether the file `name` really lies in `out`. It doesn't if one of its folders is a link to elsewhere."""
    folder = Path(name).parent
    return not folder.is_absolute() and (out / folder).resolve() == out.resolve() / folder


def _remove(out: Path, name: str) -> None:
    if _lies_in(out, name):
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):  # This stops at the first folder that isn't empty.
            for folder in Path(name).parents[:-1]:
                (out / folder).rmdir()
