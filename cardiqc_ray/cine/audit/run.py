"""The label audit that ends `cardiqc curate --labels`. It compares stored masks, so it needs no model."""

from collections import Counter
from statistics import median

from cardiqc_ray.cine.audit import compare as auditing
from cardiqc_ray.cine.audit.compare import Audit, Audited, audited_label_mapping
from cardiqc_ray.cine.prepare import CineJob
from cardiqc_ray.cine.review.results import open_curated
from cardiqc_ray.core.manifest import Manifest, Status
from cardiqc_ray.core.progress import SILENT, Progress
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.labelled.references import References
from cardiqc_ray.run.folder import RunFolder, description_of, read_record
from cardiqc_ray.storage.locations import Location
from cardiqc_ray.storage.store import Store
from cardiqc_ray.storage.tables import write_table

_REASONS_SHOWN = 5
# Labels that disagree with the model in most slices are more likely misread than wrong.
_MISREAD_ABOVE = 0.6


def audit_labels(job: CineJob, run: RunFolder, manifest: Manifest, progress: Progress) -> list[str]:
    """The audit, if the run has been given a label map."""
    mapping = audited_label_mapping(description_of(run.path), "labels")
    return audit(run, manifest.in_full(), job.source, mapping, progress) if mapping else []


def audit(
    run: RunFolder, manifest: Manifest, source: Location, mapping: LabelMapping, progress: Progress = SILENT
) -> list[str]:
    """Rank the slices whose reference masks a confident model contradicts, and give notes for the summary.

    The caller holds the run's claim, and has written the tables from `manifest`.
    """
    curated, refs = open_curated(run.path), {run.stack_id(ref): ref for ref in manifest.stacks}
    stacks = {row["stack_id"]: row for row in curated.stacks.to_pylist()}
    phases = curated.slices.group_by(["stack_id", "phase"], use_threads=False).aggregate([("risk", "list")]).to_pylist()
    compare, results = Audit(run, References(Store(source), manifest), mapping), []
    for done, one in enumerate(phases, 1):
        ref = refs[one["stack_id"]]
        stack, risks = stacks[one["stack_id"]], one["risk_list"]
        record = read_record(run.path, stack["stack_id"]) if ref.format == "pictures" or stack["corrected"] else None
        if record:  # The audit is of the model's masks, in the model's frames.
            stack, risks = (
                stack | record.columns,
                [row["risk"] for row in record.slices if row["phase"] == one["phase"]],
            )
        not_slices = record.masks_among_sources if record else ()
        results.append(compare(ref, stack, one["phase"], risks, not_slices))
        progress.count("Auditing labels", done, len(phases))
    _save(run, mapping, results)
    return _notes(mapping, results)


def _save(run: RunFolder, mapping: LabelMapping, results: list[Audited]) -> None:
    """run.json's entry goes first and comes back last, so one that exists describes the tables beside it."""
    run.describe(audit=None)
    slices = sorted((row for result in results for row in result.slices), key=lambda row: -row["suspicion"])
    pairs = [
        result.outcome | {"path": source.name.encode(errors="backslashreplace").decode()}
        for result in results
        for source in result.sources
    ]
    write_table(run.path / auditing.AUDIT_FILE, slices, auditing.AUDIT)
    write_table(run.path / auditing.REFERENCES_FILE, [result.outcome for result in results], auditing.REFERENCES)
    write_table(run.path / auditing.PAIRS_FILE, pairs, auditing.PAIRS)
    values = sorted({value for result in results for value in result.values})
    run.describe(audit=auditing.describe_label_mapping(mapping) | {"values": values})


def _notes(mapping: LabelMapping, results: list[Audited]) -> list[str]:
    slices = [row for result in results for row in result.slices]
    reasons = Counter(result.outcome["reason"] for result in results if result.outcome["status"] != Status.OK)
    notes = []
    if slices:
        notes.append(
            f"The label audit compared {len(slices):,} slices with their reference masks, and doubts "
            f"{sum(row['finding'] is not None for row in slices):,}. They come first in tables/audit."
        )
    if reasons:
        listed = "".join(f"\n  {count:>7,} {reason}" for reason, count in reasons.most_common(_REASONS_SHOWN))
        notes.append(
            f"{reasons.total():,} of {len(results):,} phases weren't audited; tables/references says why:{listed}"
        )
    # Slices that are empty in both masks agree under any label map.
    differences = [row["disagreement"] for row in slices if row["disagreement"]]
    if differences and median(differences) > _MISREAD_ABOVE:
        notes.append(
            f'Under the label map "{mapping.name}", most reference masks contradict the model. Check --labels.'
        )
    return notes
