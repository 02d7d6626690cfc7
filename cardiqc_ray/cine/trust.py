"""Whether a stack's measures can be used unseen, and if not, why."""

from collections.abc import Sequence

from cardiqc_ray.cine.flags import FAR_APART_MM
from cardiqc_ray.core.corrections import LEFT
from cardiqc_ray.core.types import Action, Phase, Row
from cardiqc_ray.report.wording import FLAGS

# No look at the masks can mend these: the scan doesn't hold a whole, resting heart, or its size isn't known.
OF_THE_SCAN = (
    *("no_spacing", "conflicting_spacing", "impossible_spacing", "too_few_slices", "slices_far_apart"),
    *("partial_cycle", "phase_image_missing", "unplaced_images", "stress", "mixed_heart_rates", "not_cine_contrast"),
    *("slices_not_segmented", "phase_not_segmented"),
)
# A reviewer who keeps the whole stack has seen that these don't hold.
OF_THE_MASKS = (
    *("base_not_covered", "apex_not_covered", "gap", "uneven_phases", "wide_ef_interval", "low_coverage"),
    *("implausible_ef", "implausible_rv_ef", "implausible_mass", "implausible_volume"),
)
_LEAST_COVERAGE = 0.5


def trust(stack: Row, slices: Sequence[Row]) -> Row:
    """`trusted` and `doubt`, from a measured stack's row and those of its slices."""
    accepted, flags = stack.get("review") == Action.KEEP, set(stack["flags"])
    if (stack.get("slice_spacing_mm") or 0) > FAR_APART_MM:  # Records of earlier releases lack the flag.
        flags.add("slices_far_apart")
    if stack.get("ef_low") is not None and (stack.get("coverage") or 0) >= _LEAST_COVERAGE:
        flags.discard("low_coverage")  # The interval has weighed the rejected slices already.
    doubts = [FLAGS[flag] for flag in (*OF_THE_SCAN, *(() if accepted else OF_THE_MASKS)) if flag in flags]
    if any(row.get("phase") == Phase.SINGLE for row in slices):
        doubts.append("It shows one moment of the heartbeat, which may not be ED")
    if stack.get("review") == Action.REJECT:
        doubts.insert(0, "A reviewer rejected it")
    elif any(row.get("review") == Action.REJECT for row in slices):
        doubts.insert(0, "A reviewer rejected a slice's mask, which still counts in the measures")
    if not (stack.get("calibrated") or accepted or (slices and all(LEFT in row.get("drawn", ()) for row in slices))):
        doubts.append("Its bundle has no interval for EF, so nothing says how far off it may be")
    return {"trusted": not doubts, "doubt": ". ".join(doubts) or None}
