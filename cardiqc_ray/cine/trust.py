"""The verdict on a cine: which of its slices are kept, and whether its measures can be used without a review."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cardiqc_ray.cine.flags import CineFlag
from cardiqc_ray.cine.rows import CineRows, CineSlice, CineStack
from cardiqc_ray.cine.settings import CineSettings
from cardiqc_ray.core.flags import Flag, updated_flags
from cardiqc_ray.core.masked_stack import JudgedRows
from cardiqc_ray.core.types import Phase
from cardiqc_ray.core.verdicts import Doubt, Review, in_words, review_doubts, slice_verdict, stack_verdict
from cardiqc_ray.core.wording import Worded

# Facts that no look at the masks can change: the scan doesn't hold a whole, resting heart, or its size isn't known.
# Every other flag only describes, and the fitted verdict weighs what lies behind it.
ACQUISITION_FLAGS = (
    Flag.NO_SPACING,
    Flag.CONFLICTING_SPACING,
    Flag.IMPOSSIBLE_SPACING,
    Flag.TOO_FEW_SLICES,
    CineFlag.SLICES_FAR_APART,
    Flag.PARTIAL_CYCLE,
    CineFlag.PHASE_IMAGE_MISSING,
    Flag.UNPLACED_IMAGES,
    Flag.STRESS,
    Flag.MIXED_HEART_RATES,
    CineFlag.NOT_CINE_CONTRAST,
    CineFlag.SLICES_NOT_SEGMENTED,
    CineFlag.PHASE_NOT_SEGMENTED,
)
# Guidelines ask for slices about 10 mm apart. At 13, one slice won or lost at the base is a fifth of the ventricle.
FAR_APART_MM = 13
# Coverage is the share of the segmented ventricle that lies in kept slices. Below this share a stack is flagged.
_LOW_COVERAGE = 0.7


class CineDoubt(Worded):
    """The doubts that aren't flags."""

    STILL = "still", "It shows one moment of the heartbeat, which may not be ED"
    NO_VERDICT = "no_verdict", "Its bundle has no fitted verdict, so nothing says how far off it may be"
    NOT_EJECTING = "not_ejecting", "ESV isn't below EDV, which can't be right"
    NO_RV = "no_rv", "Its bundle doesn't outline the right ventricle"
    RV_NOT_SEGMENTED = "rv_not_segmented", "One phase has no right ventricle at all"
    RV_NOT_EJECTING = "rv_not_ejecting", "The right ventricle's ESV isn't below its EDV, which can't be right"


class ModelDoubt(NamedTuple):
    """The fitted verdict's main reason not to trust a ventricle."""

    wording: str


def judge_stack(settings: CineSettings, rows: CineRows) -> JudgedRows[CineStack, CineSlice]:
    """Decide `keep` for each slice, and `trusted` and `rv_trusted`. A ventricle with no doubt is trusted."""
    stack = rows.stack
    if not rows.slices:  # It was skipped, has failed or is pending.
        reason = stack.get("reason")
        unmeasured = CineStack(trusted=False, doubt=reason, rv_trusted=False, rv_doubt=reason, corrected=False)
        return JudgedRows(stack | unmeasured, [])
    slices: list[CineSlice] = [
        {**row, **slice_verdict(row, row["model_keep"], row["model_reason"])} for row in rows.slices
    ]
    stack = stack | measure_kept(stack, slices)
    stack["flags"] = sorted(updated_flags(stack["flags"], _flags_from_rows(stack)))
    rv_doubts = find_rv_doubts(stack, slices)
    stack |= {"rv_trusted": not rv_doubts, "rv_doubt": in_words(rv_doubts)}
    return JudgedRows({**stack, **stack_verdict(stack, find_doubts(stack, slices))}, slices, rows.extra_rows)


def find_doubts(stack: CineStack, slices: Sequence[CineSlice]) -> list[Doubt]:
    """List the reasons not to trust a measured stack's left ventricle, with the gravest first."""
    faults: dict[Doubt, bool] = {
        CineFlag.PHASE_NOT_SEGMENTED: _has_empty_phase(
            slices, lambda row: row.get("blood_voxels") or row.get("trabeculae_voxels")
        ),
        CineDoubt.NOT_EJECTING: _ejects_nothing(stack.get("ef_percent")),
    }
    return _doubts(stack, slices, faults, stack.get("uncertainty"), stack.get("model_doubt"))


def find_rv_doubts(stack: CineStack, slices: Sequence[CineSlice]) -> list[Doubt]:
    """List the same for the right ventricle. A reviewer sees both, so accepting a stack vouches for both."""
    if all(row.get("rv_voxels") is None for row in slices):
        return [CineDoubt.NO_RV]
    faults: dict[Doubt, bool] = {
        CineDoubt.RV_NOT_SEGMENTED: _has_empty_phase(slices, lambda row: row["rv_voxels"]),
        CineDoubt.RV_NOT_EJECTING: _ejects_nothing(stack.get("rv_ef_percent")),
    }
    return _doubts(stack, slices, faults, stack.get("rv_uncertainty"), stack.get("rv_model_doubt"))


def is_beyond_review(stack: CineStack) -> bool:
    """Say whether no review can make a stack trusted. A phase that the networks missed can still be drawn."""
    faults = {*ACQUISITION_FLAGS} - {CineFlag.PHASE_NOT_SEGMENTED}
    return stack.get("ed_frame") is None or not faults.isdisjoint(stack["flags"])


def _doubts(
    stack: CineStack,
    slices: Sequence[CineSlice],
    faults: Mapping[Doubt, bool],
    uncertainty: float | None,
    cause: str | None,
) -> list[Doubt]:
    """List a ventricle's doubts: those that bear on both, the `faults` that its masks have, and the fitted verdict's.

    Accepting the stack clears that verdict's `cause`, and also the doubt that there is no such verdict.
    """
    doubts: list[Doubt] = [
        *review_doubts(stack, slices),
        *(flag for flag in ACQUISITION_FLAGS if flag in stack["flags"]),
        *(fault for fault, is_found in faults.items() if is_found),
    ]
    if _is_still(slices):
        doubts.append(CineDoubt.STILL)
    if stack.get("review") == Review.KEEP:
        return doubts
    if uncertainty is None:
        return doubts or [CineDoubt.NO_VERDICT]
    return [*doubts, ModelDoubt(cause)] if cause else doubts


def _is_still(slices: Sequence[CineSlice]) -> bool:
    return any(row.get("phase") == Phase.SINGLE for row in slices)


def _has_empty_phase(slices: Sequence[CineSlice], voxels: Callable[[CineSlice], int | None]) -> bool:
    """Say whether a ventricle's volume is 0 at ED or at ES. The stack's row has such a volume as null."""
    phases = ([row for row in slices if row.get("phase") == phase] for phase in (Phase.ED, Phase.ES))
    return any(rows and not any(map(voxels, rows)) for rows in phases)


def _ejects_nothing(ef_percent: float | None) -> bool:
    return ef_percent is not None and ef_percent <= 0


def measure_kept(stack: CineStack, slices: Sequence[CineSlice]) -> CineStack:
    """Count the kept slices, their TV%, and their share of the segmented ventricle in all phases."""

    def ventricle_voxels(rows: Iterable[CineSlice]) -> int:
        return sum(row["compact_voxels"] + row["blood_voxels"] + row["trabeculae_voxels"] for row in rows)

    kept = [row for row in slices if row["keep"]]
    at_ed = [row for row in kept if row["phase"] != Phase.ES]
    trabeculae = sum(row["trabeculae_voxels"] for row in at_ed)
    muscle, whole = trabeculae + sum(row["compact_voxels"] for row in at_ed), ventricle_voxels(slices)
    # A corrected mask may not mark trabeculae, and nobody knows how much ventricle unsegmented slices hold.
    marks_trabeculae = not stack.get("corrected") or stack["tv_percent"] is not None
    all_segmented = CineFlag.SLICES_NOT_SEGMENTED not in stack["flags"]
    return CineStack(
        n_kept=len(kept),
        tv_percent_kept=100 * trabeculae / muscle if muscle and marks_trabeculae else None,
        coverage=ventricle_voxels(kept) / whole if whole and all_segmented else None,
    )


def _flags_from_rows(stack: CineStack) -> dict[str, bool]:
    """Say whether each of the flags that need no mask is raised."""
    flags, spacing_mm = stack["flags"], stack.get("slice_spacing_mm") or 0
    all_segmented = CineFlag.SLICES_NOT_SEGMENTED not in flags
    return {
        CineFlag.LOW_COVERAGE: all_segmented and (stack["coverage"] or 0) < _LOW_COVERAGE,
        CineFlag.SLICES_FAR_APART: spacing_mm > FAR_APART_MM and Flag.TOO_FEW_SLICES not in flags,
    }
