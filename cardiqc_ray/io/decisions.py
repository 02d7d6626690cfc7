"""The log of review decisions: one line of JSON each, only ever appended to."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Decision

LOG = "review/decisions.jsonl"
_DECISION = TypeAdapter(Decision)


def append_decision(run: Path, decision: Decision) -> None:
    """On disk before this returns. The caller holds the run's claim."""
    path = run / LOG
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b") as log:
        log.seek(0)
        content = log.read()
        whole = _whole_lines(content)
        log.truncate(min(len(whole), len(content)))
        log.write(whole[len(content) :] + json.dumps(asdict(decision)).encode() + b"\n")
        log.flush()
        os.fsync(log.fileno())


def read_decisions(run: Path) -> list[Decision]:
    path, decisions = run / LOG, []
    for number, line in enumerate(_whole_lines(path.read_bytes() if path.exists() else b"").splitlines(), 1):
        try:
            decisions += [_DECISION.validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise UsageError(f"{path}, line {number}, isn't a decision. Mend or remove that line.") from error
    return decisions


def _whole_lines(content: bytes) -> bytes:
    """Without a last line that a crash cut short: its reviewer was never told that it was saved."""
    start = content.rfind(b"\n") + 1
    try:
        json.loads(content[start:])
    except ValueError:
        return content[:start]
    return content + b"\n"
