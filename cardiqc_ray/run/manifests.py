"""Keep the last scan's stacks in private/, so that an export needn't read every header of the archive again."""

import gzip
import json
import zlib
from itertools import islice

from cardiqc_ray.archive.assembly import Scan
from cardiqc_ray.archive.serialisation import from_json, stack_json, to_json
from cardiqc_ray.core.manifest import Manifest, Source, StackRef
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.storage.atomic import replacing

_FILE = "manifest.jsonl.gz"
# The release that first described stacks as this file does. Change it only if an earlier one's would be misread:
# a run then can't show its images until it is curated again.
_FORM = "0.3.0"
_STAMPS_AT_ONCE = 10_000


def save_manifest(run: RunFolder, scan: Scan) -> None:
    """Write the manifest as JSON lines: its form, then all the stamps, then a line for each stack."""
    with replacing(run.private / _FILE) as draft, gzip.GzipFile("", "wb", 1, draft) as file:
        file.write(f"{to_json(_FORM)}\n[".encode())
        stamps, comma = scan.catalog.stamps(), ""
        while batch := list(islice(stamps, _STAMPS_AT_ONCE)):
            file.write(f"{comma}{to_json(batch)[1:-1]}".encode())
            comma = ","
        file.write(b"]\n")
        for ref in scan.stacks:
            file.write(stack_json(scan.packed(ref), ref.subject) + b"\n")


def saved_manifest(run: RunFolder) -> Manifest | None:
    """Read the stored manifest. Return None if it is missing, damaged or of another form."""
    try:
        form, stamps, *stacks = gzip.decompress((run.private / _FILE).read_bytes()).splitlines()
        if json.loads(form) != _FORM:
            return None
        refs = [from_json(StackRef, line) for line in stacks]
        return Manifest(refs, stamps={Source(*source): stamp for source, stamp in json.loads(stamps)})
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
        return None
