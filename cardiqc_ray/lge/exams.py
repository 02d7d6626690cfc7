"""Which stack of late enhancement stands for its exam, and what the summary says of them all."""

from cardiqc_ray.core.manifest import Manifest
from cardiqc_ray.core.progress import Progress
from cardiqc_ray.core.verdicts import Review
from cardiqc_ray.lge.flags import InfarctFlag
from cardiqc_ray.lge.rows import InfarctStack
from cardiqc_ray.lge.steps import LgeJob
from cardiqc_ray.run.folder import RunFolder
from cardiqc_ray.run.tables import RunTables


def merit(stack: InfarctStack) -> tuple[float, ...]:
    """Rank an exam's stacks: by what reviewers said of them, by looking like late enhancement, and by their slices."""
    looks_late = InfarctFlag.NOT_LATE_CONTRAST not in (stack["flags"] or ())
    return stack["review"] != Review.REJECT, stack["review"] == Review.KEEP, looks_late, stack["n_slices"] or 0


def count_abnormal(job: LgeJob, run: RunFolder, tables: RunTables, manifest: Manifest, progress: Progress) -> list[str]:
    """Return notes for the summary."""
    rows: list[InfarctStack] = tables.stacks.to_pylist()
    stacks = [row for row in rows if row["abnormal"] is not None]
    abnormal = sum(bool(row["abnormal"]) for row in stacks)
    notes = [f"{abnormal:,} of {len(stacks):,} stacks are abnormal."] if stacks else []
    if further := len(stacks) - len({row["subject_id"] for row in stacks}):
        notes.append(f"{further:,} stacks are of a patient who has another too. Each has its own probability.")
    return notes
