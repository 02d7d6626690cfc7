"""The verdict on a stack that a person has worked on without accepting the result. An edit never raises trust.

A fitted verdict speaks only for the model's own masks. So an edited ventricle isn't trusted until the stack is
accepted, and a ventricle that nobody touched keeps its verdict, whatever was done to the other.
"""

from collections.abc import Sequence
from typing import cast

from cardiqc_ray.core.masked_stack import StackRows
from cardiqc_ray.core.rows import StackRow
from cardiqc_ray.core.types import Json
from cardiqc_ray.core.verdicts import Review, ReviewDoubt, review_doubts
from cardiqc_ray.review.corrections import corrections_among
from cardiqc_ray.review.decisions import Action, Decision
from cardiqc_ray.review.kind import VerdictColumns
from cardiqc_ray.review.marks import with_marks


def is_accepted(rows: StackRows, decisions: Sequence[Decision]) -> bool:
    """Say whether the stack is accepted, with no slice standing rejected at any time since."""
    if rows.stack["review"] != Review.KEEP:
        return False
    latest = max(
        index
        for index, decision in enumerate(decisions)
        if decision.phase is None and decision.action in (Action.ACCEPT, Action.KEEP)
    )
    states = (with_marks(rows, decisions[:count]) for count in range(latest + 1, len(decisions)))
    return not any(review_doubts(state.stack, state.slices) for state in states)


def unaccepted_verdict(
    verdict: VerdictColumns,
    rows: StackRows,
    decisions: Sequence[Decision],
    unreviewed: StackRows,
    stored: StackRow | None,
) -> StackRow:
    """Return one verdict's columns for a stack's judged `rows`, which are under `decisions` but not accepted.

    `unreviewed` are its rows under no decision, and `stored` is an earlier release's verdict on those.
    """
    now: Json = rows.stack
    before: Json = unreviewed.stack
    earlier: Json = stored if stored and cast(Json, stored)[verdict.trusted] is not None else before
    if _is_edited(verdict, rows, decisions, unreviewed):
        cause = ReviewDoubt.CORRECTED
    elif review_doubts(rows.stack, rows.slices):
        return cast(StackRow, {name: before.get(name) for name in verdict.estimates})
    elif any(decision.action == Action.REJECT for decision in decisions):
        cause = ReviewDoubt.REJECTION_OVERRULED
    elif not earlier[verdict.trusted] and (now[verdict.trusted] or before[verdict.trusted]):
        cause = ReviewDoubt.CORRECTED
    else:
        return cast(StackRow, {name: before.get(name) for name in verdict.columns})
    doubts = list(dict.fromkeys([*_sentences(now[verdict.doubt]), cause.wording]))
    if gone := [sentence for sentence in _sentences(earlier[verdict.doubt]) if sentence not in doubts]:
        doubts.append(f"Before that: {'. '.join(gone)}")
    return cast(StackRow, {verdict.trusted: False, verdict.doubt: ". ".join(doubts)})


def _is_edited(verdict: VerdictColumns, rows: StackRows, decisions: Sequence[Decision], unreviewed: StackRows) -> bool:
    """Say whether a correction bears on the verdict's ventricle, even if a later one put the model's mask back."""
    corrections = corrections_among(decisions)
    if not (verdict.region and corrections):
        return bool(corrections)

    def voxels(of: StackRows) -> list[object]:
        return [cast(Json, row).get(name) for row in of.slices for name in verdict.voxels]

    return (
        any(decision.action == Action.MOVE for decision in corrections)
        or any(verdict.region in row.get("changed", {}) for row in rows.slices)
        # A correction of one ventricle may take pixels from the other.
        or voxels(rows) != voxels(unreviewed)
    )


def _sentences(doubt: object) -> list[str]:
    return str(doubt).split(". ") if doubt else []
