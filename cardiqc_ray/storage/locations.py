"""Where INPUT, a run or a bundle lies: on a disk or mount, or on S3."""

import re
from pathlib import Path, PurePosixPath

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.storage.s3 import S3Path

Location = Path | S3Path


def locate(where: Location | str) -> Location:
    """`Path` drops one slash of a URL, so a URL that went through it is known too."""
    url = None if isinstance(where, S3Path) else re.fullmatch(r"(\w{2,}):/{1,2}(.*)", str(where), re.DOTALL)
    if not url:
        return Path(where) if isinstance(where, str) else where
    if url[1].lower() != "s3":
        raise UsageError(f"cardiqc reads folders and s3:// addresses, not {url[1]}://. Mount that store as a folder.")
    return S3Path.parse(f"s3://{url[2]}")


def address_of(place: Location) -> str:
    """What `locate` takes, from any working folder."""
    return str(place.resolve()) if isinstance(place, Path) else place.url


def is_inside(inner: Location, outer: Location) -> bool:
    """Or the very same place."""
    return PurePosixPath(str(inner.resolve())).is_relative_to(str(outer.resolve()))


def names_in(folder: Location) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except FileNotFoundError:
        return []
