"""The location of INPUT, a run or a bundle: a path on a disk or mount, or an address on S3."""

import re
from pathlib import Path, PurePosixPath

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.storage.s3 import S3Path

Location = Path | S3Path


def locate(where: Location | str) -> Location:
    """Turn a path or an s3:// address into a `Location`.

    An address with one slash is accepted too, because `Path` drops the second.
    """
    url = None if isinstance(where, S3Path) else re.fullmatch(r"(\w{2,}):/{1,2}(.*)", str(where), re.DOTALL)
    if not url:
        return Path(where) if isinstance(where, str) else where
    if url[1].lower() != "s3":
        raise UsageError(f"cardiqc reads folders and s3:// addresses, not {url[1]}://. Mount that store as a folder.")
    return S3Path.parse(f"s3://{url[2]}")


def address_of(place: Location) -> str:
    """Return the text from which `locate` finds `place` again, whatever the working folder."""
    return str(place.resolve()) if isinstance(place, Path) else place.url


def is_inside(inner: Location, outer: Location) -> bool:
    """Return whether `inner` lies under `outer`, or is the same place."""
    return PurePosixPath(str(inner.resolve())).is_relative_to(str(outer.resolve()))


def names_in(folder: Location) -> list[str]:
    """List the names in a folder, sorted. A folder that doesn't exist has none."""
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except FileNotFoundError:
        return []
