"""Files in masks/ and review/masks/ that were changed by hand, and that no correction has taken in."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from cardiqc_ray.core.errors import CardiqcError, InputError
from cardiqc_ray.review.corrected_stacks import corrected_mask_name, corrected_stacks, read_corrected
from cardiqc_ray.review.decisions import Decision, standing
from cardiqc_ray.review.edited_masks import edited_masks, stacks_maybe_edited
from cardiqc_ray.review.kind import AnyReviewKind
from cardiqc_ray.review.log import read_decisions
from cardiqc_ray.run.masks import grid_of_mask
from cardiqc_ray.run.stack_files import SET_ASIDE, file_hash, read_record
from cardiqc_ray.storage.locations import Location, names_in

_NAMES_SHOWN = 10


def unlogged_edits(run: Location, stack_id: str, kind: AnyReviewKind, decisions: Iterable[Decision]) -> list[str]:
    """List one stack's edited files by their paths in the run. `decisions` are its standing ones."""
    record, taken = read_record(run, stack_id), {digest for decision in decisions for digest in decision.files or ()}
    edited = edited_masks(run, record, kind) | _edited_corrections(run, stack_id) if record else {}
    return [name for name, digest in edited.items() if digest not in taken]


def _edited_corrections(run: Location, stack_id: str) -> dict[str, str]:
    """Return the hash of each of a stack's files in review/masks/ that isn't as it was written, by its path."""
    stored, edited = read_corrected(run, stack_id), {}
    for name, written in stored.mask_hashes.items() if stored else ():
        with suppress(FileNotFoundError):
            if (found := file_hash((run / (path := corrected_mask_name(stack_id, name))).read_bytes())) != written:
                edited[path] = found
    return edited


def edits_note(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return (
        f"Changed by hand, so neither the model's nor in any measure: {', '.join(names[:_NAMES_SHOWN])}{more}. "
        "cardiqc correct takes such a file in. To have the run's own back, move the file away and curate again."
    )


def refuse_edits(run: Location, stack_id: str, kind: AnyReviewKind, decisions: Iterable[Decision]) -> None:
    """Refuse to hand on a stack's masks if one was edited: whoever edited it would expect to get their version."""
    names = unlogged_edits(run, stack_id, kind, decisions)
    for name in names:
        try:
            grid_of_mask((run / name).read_bytes())
        except InputError as error:
            raise CardiqcError(f"Stack {stack_id}: {error}. Move {name} away, and curate again.") from error
    if names:
        raise CardiqcError(edits_note(names))


def edited_notes(run: Location, kind: AnyReviewKind) -> list[str]:
    """Return notes on all of a run's files that were edited or set aside."""
    suspects = sorted(stacks_maybe_edited(run) | (corrected_stacks(run) if isinstance(run, Path) else set()))
    decisions = standing(read_decisions(run)) if suspects else {}
    names = [name for stack_id in suspects for name in unlogged_edits(run, stack_id, kind, decisions.get(stack_id, ()))]
    notes = [edits_note(names)] if names else []
    if count := len(names_in(run / SET_ASIDE)):
        notes.append(f"{count:,} masks that were replaced, and may have been edited, are kept in {SET_ASIDE}/.")
    return notes
