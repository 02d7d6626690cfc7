"""Whether a stack's infarct size can be used unseen, and if not, why."""

from collections.abc import Sequence

from cardiqc_ray.core.types import Action, Row
from cardiqc_ray.report.wording import FLAGS

LGE_FLAGS = FLAGS | {
    "too_few_slices": "Too few slices, or too far apart, to stand for the whole ventricle",
    "partial_ventricle": "The slices cover only part of the ventricle, and the sizes are of that part",
    "doubtful_mask": "The segmenters disagree about the myocardium: look at the contours",
    "doubtful_slices": "The segmenters disagree about some slices, as they may beyond the base or the apex",
    "borderline": "The probability lies between 0.2 and 0.8",
    "wide_interval": "The infarct's share is too uncertain: see its interval",
    "unfamiliar_contrast": "A magnitude image, and the bundle learnt from phase-sensitive ones",
    "not_late_contrast": "The pixels look like a cine's, although the header or the config says late enhancement",
}
# No look at the mask can mend these.
OF_THE_SCAN = ("too_few_slices", "partial_ventricle", "unplaced_images", "unusual_orientation")
# A reviewer who keeps the whole stack has seen that these don't hold.
OF_THE_MASK = (
    *("gap", "doubtful_mask", "doubtful_slices", "borderline", "wide_interval", "implausible_mass"),
    *("unfamiliar_contrast", "not_late_contrast"),
)


def trust(stack: Row, slices: Sequence[Row] = ()) -> Row:
    """`trusted` and `doubt`, from a measured stack's row. A mask that is all a person's needs no interval."""
    accepted = stack.get("review") == Action.KEEP
    vouched = accepted or (slices and all(row.get("drawn") for row in slices))
    doubts = [LGE_FLAGS[flag] for flag in (*OF_THE_SCAN, *(() if accepted else OF_THE_MASK)) if flag in stack["flags"]]
    if stack.get("review") == Action.REJECT:
        doubts.insert(0, "A reviewer rejected it")
    elif any(row.get("review") == Action.REJECT for row in slices):
        doubts.insert(0, "A reviewer rejected a slice's mask, which still counts in the measures")
    if stack.get("corrected") and not vouched:
        doubts.append("It was corrected, and has no interval: accept it in review")
    elif stack.get("infarct_low") is None and not vouched:
        doubts.append("It has no interval, so nothing says how far off its infarct may be")
    return {"trusted": not doubts, "doubt": ". ".join(doubts) or None}
