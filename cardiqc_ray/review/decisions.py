"""Making a decision, and which of those in a review log still hold."""

import getpass
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.types import CORRECTIONS, Action, Decision, Row

LONGEST_NAME = 100


def reviewer_name(who: str | None, given_by: str = "--who") -> str:
    """Without one, the login name."""
    try:
        who = (getpass.getuser() if who is None else who).strip()
    except (KeyError, OSError):
        raise UsageError("This account has no name. Say who is reviewing with --who.") from None
    if not (0 < len(who) <= LONGEST_NAME and who.isprintable()):
        raise UsageError(f"{given_by} takes a name of 1 to {LONGEST_NAME} printable characters.")
    return who


def new_decision(who: str, **fields: Any) -> Decision:
    return Decision(id=secrets.token_hex(8), when=datetime.now(UTC).isoformat(timespec="seconds"), who=who, **fields)


def standing(log: Sequence[Decision]) -> dict[str, list[Decision]]:
    """Each stack's decisions that no undo has withdrawn, oldest first.

    Undoing a correction also withdraws the acceptances that followed it: they were of a mask that is now gone.
    """
    withdrawn, stacks = {decision.undoes for decision in log}, defaultdict[str, list[Decision]](list)
    for decision in log:
        own = stacks[decision.stack_id]
        if decision.action != Action.UNDO:
            own.append(decision)
        elif undone := [k for k, one in enumerate(own) if one.id == decision.undoes and one.action in CORRECTIONS]:
            withdrawn |= {one.id for one in own[undone[0] :] if one.action == Action.ACCEPT}
    left = {stack_id: [one for one in own if one.id not in withdrawn] for stack_id, own in stacks.items()}
    return {stack_id: own for stack_id, own in left.items() if own}


def applying(stack: Row, decisions: Iterable[Decision]) -> list[Decision]:
    """Without those that were made on other images than the stack now has."""
    return [decision for decision in decisions if decision.image_id == stack["image_id"]]


def lapsed_notes(stacks: Iterable[Row], log: Sequence[Decision]) -> list[str]:
    """Without this, a rejected stack that was renamed or changed would come back unnoticed."""
    decisions = standing(log)
    held = sum(len(applying(stack, decisions.get(stack["stack_id"], []))) for stack in stacks)
    if lapsed := sum(map(len, decisions.values())) - held:
        return [f"{lapsed:,} review decisions no longer apply: their stacks have changed, moved or gone. Review again."]
    return []
