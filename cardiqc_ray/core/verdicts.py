"""The parts of a verdict that all pipelines share: which slices are kept, and how doubts decide `trusted`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol, TypedDict

from cardiqc_ray.core.masked_stack import LEFT
from cardiqc_ray.core.rows import SliceRow, StackRow
from cardiqc_ray.core.wording import Worded

REJECTED_IN_REVIEW = "rejected in review"


class Review(StrEnum):
    """What a reviewer said of a stack or a slice, as the `review` column holds it."""

    KEEP = "keep"
    REJECT = "reject"


class Doubt(Protocol):
    """A reason not to trust a stack. Most are members of a `Worded` enum."""

    @property
    def wording(self) -> str: ...


class ReviewDoubt(Worded):
    STACK_REJECTED = "stack_rejected", "A reviewer rejected it"
    SLICE_REJECTED = "slice_rejected", "A reviewer rejected a slice's mask, which still counts in the measures"
    CORRECTED = "corrected", "It was corrected but not accepted"
    REJECTION_OVERRULED = "rejection_overruled", "A slice was rejected and then kept, and the stack not accepted since"


class SliceVerdict(TypedDict):
    keep: bool
    reason: str | None
    corrected: bool


class StackVerdict(TypedDict):
    trusted: bool | None
    doubt: str | None
    corrected: bool | None


def is_drawn(row: SliceRow, ventricle: str = LEFT) -> bool:
    """Say whether a person set this ventricle's outline in the slice."""
    return ventricle in row.get("drawn", ())


def slice_verdict(row: SliceRow, model_keep: bool = True, model_reason: str | None = None) -> SliceVerdict:
    """Keep a slice if its reviewer says so. Without a review, keep it if a person drew it or the model keeps it."""
    review = row.get("review")
    keep = review == Review.KEEP if review else is_drawn(row) or model_keep
    reason = None if keep else model_reason or REJECTED_IN_REVIEW
    return {"keep": keep, "reason": reason, "corrected": bool(row.get("drawn"))}


def review_doubts(stack: StackRow, slices: Sequence[SliceRow]) -> list[Doubt]:
    """List the doubt that a reviewer's rejection raises, if there is one."""
    if stack.get("review") == Review.REJECT:
        return [ReviewDoubt.STACK_REJECTED]
    return [ReviewDoubt.SLICE_REJECTED] if any(row.get("review") == Review.REJECT for row in slices) else []


def stack_verdict(stack: StackRow, doubts: Sequence[Doubt]) -> StackVerdict:
    """Trust a stack if nothing is in doubt. Otherwise `doubt` has a sentence for each cause."""
    return {"trusted": not doubts, "doubt": in_words(doubts), "corrected": bool(stack.get("corrected"))}


def in_words(doubts: Sequence[Doubt]) -> str | None:
    """Join the doubts' sentences, each once."""
    return ". ".join(dict.fromkeys(doubt.wording for doubt in doubts)) or None
