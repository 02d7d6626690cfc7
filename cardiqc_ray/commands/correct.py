"""`cardiqc correct`: a mask that was edited elsewhere, taken in as a review decision."""

from dataclasses import dataclass
from pathlib import Path

from cardiqc_ray.commands.runs import catch_up, on_disk, open_reviewed
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.masked_stack import RIGHT
from cardiqc_ray.core.rows import StackRow
from cardiqc_ray.core.types import Phase
from cardiqc_ray.review.corrected_stacks import corrected_mask_name
from cardiqc_ray.review.decisions import Action, new_decision, reviewer_name
from cardiqc_ray.review.edited_files import edited_notes
from cardiqc_ray.review.kind import Headline
from cardiqc_ray.review.log import append_decision
from cardiqc_ray.review.replacement import check_origin, doubts_about, replacement
from cardiqc_ray.run.folder import claim_run
from cardiqc_ray.run.stack_files import file_hash
from cardiqc_ray.run.tables import check_tabled
from cardiqc_ray.storage.locations import Location


@dataclass(frozen=True)
class CorrectionSummary:
    """The stack's row `before` and `after` the correction, with its main measures, and notes for the user."""

    before: StackRow
    after: StackRow
    headline: list[Headline]
    notes: list[str]


def correct(
    run: Location | str,
    stack_id: str,
    mask: Path | str | None = None,
    *,
    phase: str | None = None,
    rv: Path | str | None = None,
    accept: bool = False,
    who: str | None = None,
    source: Location | str | None = None,
    key_file: Path | None = None,
) -> CorrectionSummary:
    """Put `mask`, in the run's labels, in place of a phase's left ventricle, and `rv` in place of its right one.

    With `accept`, the corrected stack is accepted too, in both phases and both ventricles.
    """
    if not (mask or rv):
        raise UsageError("Give the left ventricle with --mask, the right one with --rv, or both.")
    folder, who = on_disk(run, "correct"), reviewer_name(who)
    check_tabled(folder)
    files = [Path(path) if path else None for path in (mask, rv)]
    with claim_run(folder):
        reviewed = open_reviewed(folder, source, key_file)
        stack = next((row for row in reviewed.stacks.to_pylist() if row["stack_id"] == stack_id), None)
        if not stack or stack_id not in reviewed.spans:
            raise UsageError(f"{folder} has no measured stack {stack_id}. The IDs are in tables/stacks.")
        if source or key_file:
            reviewed.corrector.images.check()
        decisions = reviewed.decisions.get(stack_id, [])
        masks = reviewed.corrector.masks(stack, decisions, to_replace=True)
        chosen = _phase(phase, list(masks.phases))
        brushes, now = reviewed.kind.brushes, masks.phases[chosen]
        labels, region, packed, notes = replacement(now, masks.grid, brushes, *files)
        if mask:
            notes += check_origin(labels, now, masks.model[chosen], corrected_mask_name(stack_id, chosen))
        hashes = [file_hash(path.read_bytes()) for path in files if path]
        decision = new_decision(
            who,
            action=Action.REPLACE,
            stack_id=stack_id,
            image_id=stack["image_id"],
            phase=chosen,
            frame=now.frame,
            region=region,
            labels=packed,
            files=hashes,
        )
        made = [decision]
        if accept:
            made.append(new_decision(who, action=Action.ACCEPT, stack_id=stack_id, image_id=stack["image_id"]))
        after = reviewed.rows_under(stack, [*decisions, *made])
        reviewed.stored_verdicts.save(folder)  # Later, the new decisions would pass for an earlier release's.
        for decision in made:
            append_decision(folder, decision)
        reviewed.corrector.store(stack_id, after.corrected)
        catch_up(folder, source, key_file)
    notes += doubts_about(labels, chosen, masks.phases, "cavity" if mask else RIGHT)
    if after.corrected and not after.corrected.with_images:
        notes.append("The images couldn't be read, so what needs them is null. See --input and --key-file.")
    notes += edited_notes(folder, reviewed.kind)
    return CorrectionSummary(stack, after.rows.stack, reviewed.kind.headline, notes)


def _phase(given: str | None, phases: list[Phase]) -> Phase:
    found = [phase for phase in phases if given is None or phase.lower() == given.lower()]
    if len(found) != 1:
        raise UsageError(f"For this stack, --phase is {' or '.join(phases)}.")
    return found[0]
