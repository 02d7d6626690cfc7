"""The marks that people's decisions leave on a stack's rows: the columns `review` and `comment`.

The pipeline's steps `from_measures` then read them, to decide `keep` and `trusted`.
"""

from collections.abc import Iterable

from cardiqc_ray.core.masked_stack import LEFT, StackRows
from cardiqc_ray.core.rows import SliceRow, StackRow, frame_of
from cardiqc_ray.core.verdicts import Review, is_drawn
from cardiqc_ray.review.decisions import Action, Decision, applying


def with_marks(rows: StackRows, decisions: Iterable[Decision]) -> StackRows:
    """Mark a stack's rows by these decisions, whatever marks they had before. The latest decision that applies holds.

    But accepting a stack leaves the slices that a person rejected one by one. Mending such a slice clears its
    rejection. A correction or a move withdraws the acceptance, since nobody has yet judged the stack as it then is.
    """
    stack = rows.stack | {"review": None, "comment": None}
    slices = [row | {"review": None, "comment": None} for row in rows.slices]
    rejected_singly = set[int]()
    for decision in applying(stack, decisions):
        action, of_whole_stack = decision.action, decision.phase is None
        meant = {index: row for index, row in enumerate(slices) if is_meant(decision, stack, row)}
        if action == Action.COMMENT:
            if of_whole_stack:
                stack["comment"] = decision.comment or None
            for row in () if of_whole_stack else meant.values():
                row["comment"] = decision.comment or None
        elif action == Action.ACCEPT:
            stack["review"] = Review.KEEP
            for index, row in meant.items():
                row["review"] = Review.REJECT if index in rejected_singly else Review.KEEP
        elif action in (Action.KEEP, Action.REJECT):
            if of_whole_stack:
                stack["review"] = Review(action)
            for row in meant.values():
                row["review"] = Review(action)
            if action == Action.KEEP:
                rejected_singly -= meant.keys()
            elif not of_whole_stack:
                rejected_singly |= meant.keys()
        elif action == Action.MOVE:
            if stack["review"] == Review.KEEP:
                stack["review"] = None
                for row in (row for row in meant.values() if row["review"] == Review.KEEP):
                    row["review"] = None
        elif changed := {index: regions for index, row in meant.items() if (regions := _changed_by(decision, row))}:
            if stack["review"] == Review.KEEP:
                stack["review"] = None
            for index in (index for index, regions in changed.items() if LEFT in regions):
                mended = is_drawn(slices[index])
                if index in rejected_singly and mended:
                    slices[index]["review"] = stack["review"]
                    rejected_singly.remove(index)
                elif slices[index]["review"] == Review.KEEP and not mended:  # The model's outline is back.
                    slices[index]["review"] = None
    return StackRows(stack, slices, rows.extra_rows)


def _changed_by(decision: Decision, row: SliceRow) -> list[str]:
    return [region for region, ids in row.get("changed", {}).items() if decision.id in ids]


def is_meant(decision: Decision, stack: StackRow, row: SliceRow) -> bool:
    """Say whether a decision bears on a slice. One that names no frame was made on the model's frame."""
    if decision.phase is None:
        return True
    if decision.slice_index not in (None, row["slice_index"]):
        return False
    if decision.frame is None:
        return decision.phase == row["phase"] and not row.get("moved")
    return decision.frame == frame_of(stack, row["phase"])
