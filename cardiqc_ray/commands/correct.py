"""`cardiqc correct`: a mask that was edited elsewhere, taken in as a review decision."""

from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.commands.runs import catch_up, kind_of, on_disk
from cardiqc_ray.core.corrections import RIGHT
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import Action, Phase, Row
from cardiqc_ray.review.corrected_stacks import corrected_mask_name
from cardiqc_ray.review.decisions import new_decision, reviewer_name, standing
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.log import append_decision, read_decisions
from cardiqc_ray.review.replacement import check_origin, doubts_about, replacement
from cardiqc_ray.run.folder import claim_run, file_hash
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class CorrectionSummary:
    """The stack's row `before` and `after`. `headline` has the name, title, unit and digits of its main measures."""

    before: Row
    after: Row
    headline: list[tuple[str, str, str, int]]
    notes: list[str]


def correct(
    run: Location | str,
    stack_id: str,
    mask: Path | str | None = None,
    *,
    phase: str | None = None,
    rv: Path | str | None = None,
    who: str | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
) -> CorrectionSummary:
    """Put `mask`, in the run's labels, in place of a phase's left ventricle, and `rv` in place of its right one."""
    if not (mask or rv):
        raise UsageError("Give the left ventricle with --mask, the right one with --rv, or both.")
    folder, who = on_disk(run, "correct"), reviewer_name(who)
    layout, files = kind_of(folder).review, [Path(path) if path else None for path in (mask, rv)]
    with claim_run(folder):
        reviewed = layout.open(folder, source, key_file)
        stack = next((row for row in reviewed.stacks.to_pylist() if row["stack_id"] == stack_id), None)
        if not stack or stack_id not in reviewed.spans:
            raise UsageError(f"{folder} has no measured stack {stack_id}. The IDs are in tables/stacks.")
        if source or key_file:
            reviewed.corrector.images.check()
        decisions = standing(read_decisions(folder)).get(stack_id, [])
        masks = reviewed.corrector.masks(stack, decisions, to_replace=True)
        chosen = _phase(phase, list(masks.phases))
        brushes, now = reviewed.corrector.corrections.brushes, masks.phases[chosen]
        labels, fields, notes = replacement(now, masks.grid, brushes, *files)
        if mask:
            notes += check_origin(labels, now, masks.model[chosen], corrected_mask_name(stack_id, chosen))
        which = {"stack_id": stack_id, "image_id": stack["image_id"], "phase": chosen, "frame": now.frame}
        hashes = [file_hash(path.read_bytes()) for path in files if path]
        decision = new_decision(who, action=Action.REPLACE, files=hashes, **which, **fields)
        after = reviewed.rows_under(stack, [*decisions, decision])
        append_decision(folder, decision)
        reviewed.corrector.store(stack_id, after.corrected)
        catch_up(folder, source, key_file)
    notes += doubts_about(labels, chosen, masks.phases, "cavity" if mask else RIGHT)
    if after.corrected and not after.corrected.with_images:
        notes.append("The images couldn't be read, so what needs them is null. See --input and --key-file.")
    notes += edited_notes(folder, reviewed.corrector.corrections)
    return CorrectionSummary(stack, after.stack, layout.words["headline"], notes)


def _phase(given: str | None, phases: list[Phase]) -> Phase:
    found = [phase for phase in phases if given is None or phase.lower() == given.lower()]
    if len(found) != 1:
        raise UsageError(f"For this stack, --phase is {' or '.join(phases)}.")
    return found[0]
