"""progress.json: how far a run has come, for whoever asks while it goes on."""

import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.records import Record
from cardiqc_ray.storage.atomic import write_json
from cardiqc_ray.storage.locations import Location

_FILE = "progress.json"
_SECONDS_BETWEEN_WRITES = 1
# The rate is that of the latest stacks, so it follows a cluster that grows or shrinks.
_STACKS_FOR_THE_RATE = 500


@dataclass
class Tally:
    """Counts of stacks by status and by reason. `stage` is `scanning`, `curating`, `reporting` or `ended`."""

    stage: str = "scanning"
    stacks: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    stacks_per_second: float | None = None
    updated: float = 0

    def add(self, record: Record) -> None:
        if record.is_stack:
            self.stacks[record.status] += 1
            if record.reason:
                self.reasons[record.status][record.reason] += 1

    def save(self, run: Location) -> None:
        self.updated = time.time()
        write_json(run / _FILE, vars(self))


def read_tally(run: Location) -> Tally:
    try:
        stored = json.loads((run / _FILE).read_bytes())
    except FileNotFoundError:
        return Tally()
    reasons = {status: Counter(counts) for status, counts in stored["reasons"].items()}
    return Tally(**stored | {"stacks": Counter(stored["stacks"]), "reasons": reasons})


@contextmanager
def in_stage(run: Location, stage: str) -> Iterator[None]:
    """Note the stage that a run is in. Stopped there, it stays unfinished, but a refusal leaves it as it was."""
    tally = read_tally(run)
    replace(tally, stage=stage).save(run)
    try:
        yield
    except UsageError:
        tally.save(run)
        raise
    if stage == "reporting":
        tally.save(run)


class Meter:
    """Keeps the stored tally up with the stacks as they are committed."""

    def __init__(self, run: Location, tally: Tally) -> None:
        self._run, self._tally, self._times = run, tally, deque[float](maxlen=_STACKS_FOR_THE_RATE)
        tally.save(run)

    def committed(self, record: Record) -> None:
        tally, times = self._tally, self._times
        tally.stacks[Status.PENDING] -= 1
        tally.add(record)
        times.append(time.monotonic())
        if times[-1] - times[0] > _SECONDS_BETWEEN_WRITES:
            tally.stacks_per_second = (len(times) - 1) / (times[-1] - times[0])
        if len(times) == 1 or time.time() - tally.updated > _SECONDS_BETWEEN_WRITES:
            tally.save(self._run)
