"""Files in masks/ and review/masks/ that were changed by hand, and that no correction has taken in."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cardiqc_ray.core.corrections import Corrections
from cardiqc_ray.core.errors import CardiqcError, InputError
from cardiqc_ray.core.types import Decision
from cardiqc_ray.review.corrected_stacks import corrected_stacks, edited_corrections
from cardiqc_ray.review.decisions import standing
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run.folder import SET_ASIDE, read_record
from cardiqc_ray.run.masks import edited_files, grid_of_mask, stacks_maybe_edited
from cardiqc_ray.storage.locations import Location, names_in

_NAMES_SHOWN = 10


def unlogged_edits(run: Location, stack_id: str, corrections: Corrections, decisions: Iterable[Decision]) -> list[str]:
    """One stack's, by their paths in the run. `decisions` are its standing ones."""
    record, taken = read_record(run, stack_id), {digest for one in decisions for digest in one.files or ()}
    edited = edited_files(run, record, corrections) | edited_corrections(run, stack_id) if record else {}
    return [name for name, digest in edited.items() if digest not in taken]


def edits_note(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return (
        f"Changed by hand, so neither the model's nor in any measure: {', '.join(names[:_NAMES_SHOWN])}{more}. "
        "cardiqc correct takes such a file in. To have the run's own back, move the file away and curate again."
    )


def refuse_edits(run: Location, stack_id: str, corrections: Corrections, decisions: Iterable[Decision]) -> None:
    """For whoever hands masks on: the person who edited the file would expect to get theirs."""
    names = unlogged_edits(run, stack_id, corrections, decisions)
    for name in names:
        try:
            grid_of_mask((run / name).read_bytes())
        except InputError as error:
            raise CardiqcError(f"Stack {stack_id}: {error}. Move {name} away, and curate again.") from error
    if names:
        raise CardiqcError(edits_note(names))


def edited_notes(run: Location, corrections: Corrections | None) -> list[str]:
    if not corrections:
        return []
    suspects = sorted(stacks_maybe_edited(run) | (corrected_stacks(run) if isinstance(run, Path) else set()))
    decisions = standing(read_decisions(run)) if suspects else {}
    names = [name for one in suspects for name in unlogged_edits(run, one, corrections, decisions.get(one, ()))]
    notes = [edits_note(names)] if names else []
    if count := len(names_in(run / SET_ASIDE)):
        notes.append(f"{count:,} masks that were replaced, and may have been edited, are kept in {SET_ASIDE}/.")
    return notes
