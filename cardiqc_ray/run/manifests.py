"""Keep the last scan's stacks in private/, so that an export needn't read every header of the archive again."""

import gzip
import json
import zlib
from itertools import islice

from cardiqc_ray import __version__
from cardiqc_ray.archive.assembly import Scan
from cardiqc_ray.archive.serialisation import from_json, stack_json, to_json
from cardiqc_ray.core.manifest import Manifest, Source, StackRef
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.storage.atomic import replacing

_FILE = "manifest.jsonl.gz"
_STAMPS_AT_ONCE = 10_000


def save_manifest(run: RunFolder, scan: Scan) -> None:
    """Write the manifest as JSON lines: the release, then all the stamps, then a line for each stack."""
    with replacing(run.private / _FILE) as draft, gzip.GzipFile("", "wb", 1, draft) as file:
        file.write(f"{to_json(__version__)}\n[".encode())
        stamps, comma = scan.catalog.stamps(), ""
        while batch := list(islice(stamps, _STAMPS_AT_ONCE)):
            file.write(f"{comma}{to_json(batch)[1:-1]}".encode())
            comma = ","
        file.write(b"]\n")
        for ref in scan.stacks:
            file.write(stack_json(scan.packed(ref), ref.subject) + b"\n")


def saved_manifest(run: RunFolder) -> Manifest | None:
    """Read the stored manifest. Return None if another release wrote it, which may describe stacks differently."""
    try:
        version, stamps, *stacks = gzip.decompress((run.private / _FILE).read_bytes()).splitlines()
        if json.loads(version) != __version__:
            return None
        refs = [from_json(StackRef, line) for line in stacks]
        return Manifest(refs, stamps={Source(*source): stamp for source, stamp in json.loads(stamps)})
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        return None
