"""What people's decisions make of the model's verdicts on a stack and its slices."""

from collections.abc import Iterable, Sequence

from cardiqc_ray.core.corrections import LEFT
from cardiqc_ray.core.types import Action, Decision, Row, frame_of
from cardiqc_ray.review.decisions import applying

REJECTED_IN_REVIEW = "rejected in review"
# The columns of the slices table that `with_verdicts` sets.
SET_BY_REVIEW = ("keep", "reason", "review", "comment", "corrected")


def with_verdicts(stack: Row, slices: Sequence[Row], decisions: Iterable[Decision]) -> tuple[Row, list[Row]]:
    """The rows under these decisions, whatever others were applied to them before. The latest that applies holds.

    But accepting a stack leaves the slices that a person rejected one by one. Mending such a slice clears its
    rejection. A correction or a move withdraws the acceptance, since nobody has yet judged the stack as it then is.
    """
    stack = stack | {"review": None, "comment": None, "corrected": bool(stack.get("corrected"))}
    rows: list[Row] = [row | {"review": None, "comment": None, "corrected": bool(row.get("drawn"))} for row in slices]
    singled_out = set[int]()
    for decision in applying(stack, decisions):
        action, whole = decision.action, decision.phase is None
        meant = {k: row for k, row in enumerate(rows) if is_meant(decision, stack, row)}
        if action == Action.COMMENT:
            for row in [stack] if whole else meant.values():
                row["comment"] = decision.comment or None
        elif action == Action.ACCEPT:
            stack["review"] = Action.KEEP.value
            for k, row in meant.items():
                row["review"] = (Action.REJECT if k in singled_out else Action.KEEP).value
        elif action in (Action.KEEP, Action.REJECT):
            for row in [stack, *meant.values()] if whole else meant.values():
                row["review"] = action.value
            if action == Action.KEEP:
                singled_out -= meant.keys()
            elif not whole:
                singled_out |= meant.keys()
        elif action == Action.MOVE:
            if stack["review"] == Action.KEEP:
                for row in (stack, *(row for row in meant.values() if row["review"] == Action.KEEP)):
                    row["review"] = None
        elif drawn := {k: regions for k, row in meant.items() if (regions := _changed_by(decision, row))}:
            if stack["review"] == Action.KEEP:
                stack["review"] = None
            for k in (k for k, regions in drawn.items() if LEFT in regions):
                mended = LEFT in rows[k]["drawn"]
                if k in singled_out and mended:
                    rows[k]["review"] = stack["review"]
                    singled_out.remove(k)
                elif rows[k]["review"] == Action.KEEP and not mended:  # The model's outline is back.
                    rows[k]["review"] = None
    for row in rows:
        unreviewed = LEFT in row.get("drawn", ()) or row.get("model_keep", True)
        row["keep"] = row["review"] == Action.KEEP if row["review"] else unreviewed
        row["reason"] = None if row["keep"] else row.get("model_reason") or REJECTED_IN_REVIEW
    return stack, rows


def _changed_by(decision: Decision, row: Row) -> list[str]:
    return [region for region, ids in row.get("changed", {}).items() if decision.id in ids]


def is_meant(decision: Decision, stack: Row, row: Row) -> bool:
    """Whether a decision bears on a slice. One that names no frame was made on the model's."""
    if decision.phase is None:
        return True
    if decision.slice_index not in (None, row["slice_index"]):
        return False
    if decision.frame is None:
        return decision.phase == row["phase"] and not row.get("moved")
    return decision.frame == frame_of(stack, row["phase"])
