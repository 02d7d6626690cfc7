"""The log of review decisions: one line of JSON each, only ever appended to.

A last line that a crash cut short is dropped. Any other damaged line stops the command. A whole stack's `keep`, as
0.2.0 logged it, also overrules slices that a person rejected, which `accept` doesn't.

A correction has further fields. `region` is the ventricle that was corrected, if only one. `labels` are its labels by
slice, row and column, a byte each with 255 for unchanged, in zlib and base64. `slices` are the model's verdicts on a
new frame, and `files` the SHA-256 of the files that were taken in.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.review.decisions import Decision
from cardiqc_ray.run.folder import REVIEW_LOG
from cardiqc_ray.storage.locations import Location

_DECISION = TypeAdapter(Decision)
# The fields that a line has only where they have a value.
_OPTIONAL_FIELDS = ("frame", "region", "labels", "slices", "files")


def append_decision(run: Path, decision: Decision) -> None:
    """Add a decision, which is on disk when this returns and absent if it raises. The caller holds the run's claim."""
    path = run / REVIEW_LOG
    path.parent.mkdir(exist_ok=True)
    content = path.read_bytes() if path.exists() else b""
    whole = _whole_lines(content)
    sound = min(len(whole), len(content))
    try:
        with path.open("ab") as log:
            log.truncate(sound)
            log.write(whole[sound:] + json.dumps(_fields(decision)).encode() + b"\n")
            log.flush()
            os.fsync(log.fileno())
    except OSError:
        with suppress(OSError):
            os.truncate(path, sound)
        raise


def _fields(decision: Decision) -> dict[str, object]:
    return {
        name: value for name, value in asdict(decision).items() if value is not None or name not in _OPTIONAL_FIELDS
    }


def read_decisions(run: Location) -> list[Decision]:
    """Read each decision once, so that the log of a copy of the run can be appended."""
    path, decisions = run / REVIEW_LOG, []
    for number, line in enumerate(_whole_lines(path.read_bytes() if path.exists() else b"").splitlines(), 1):
        try:
            decisions += [_DECISION.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise UsageError(f"{path}, line {number}, isn't a decision. Mend or remove that line.") from error
    return list({decision.id: decision for decision in decisions}.values())


def _whole_lines(content: bytes) -> bytes:
    """Drop a last line that a crash cut short: its reviewer was never told that it was saved."""
    start = content.rfind(b"\n") + 1
    try:
        json.loads(content[start:])
    except ValueError:
        return content[:start]
    return content + b"\n"
