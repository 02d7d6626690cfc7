"""What follows for a cine from the verdicts on its slices, and in which order its stacks are reviewed."""

from collections.abc import Iterable, Sequence

from cardiqc_ray.cine.trust import trust
from cardiqc_ray.core.types import Decision, Phase, Row
from cardiqc_ray.review.verdicts import with_verdicts

_LOW_COVERAGE = 0.7


def reviewed(stack: Row, slices: Sequence[Row], decisions: Iterable[Decision]) -> tuple[Row, list[Row]]:
    stack, rows = with_verdicts(stack, slices, decisions)
    return (concluded(stack, rows) if rows else stack | {"trusted": False, "doubt": stack.get("reason")}), rows


def urgency(stack: Row) -> tuple[float, ...]:
    """Stacks are reviewed from the largest down: the untrusted first, and among like ones the least certain EF."""
    low, high = stack["ef_low"], stack["ef_high"]
    return not stack["trusted"], 0 if low is None or high is None else high - low


def concluded(stack: Row, slices: Sequence[Row]) -> Row:
    """A measured stack's row, with all that follows from which of its slices are kept."""
    stack = stack | measure_kept(slices)
    if stack.get("corrected") and stack["tv_percent"] is None:
        stack["tv_percent_kept"] = None
    low = ["low_coverage"] if (stack["coverage"] or 0) < _LOW_COVERAGE else []
    if "slices_not_segmented" in stack["flags"]:  # How much ventricle they hold isn't known.
        stack["coverage"], low = None, []
    stack["flags"] = sorted({*stack["flags"]} - {"low_coverage"} | {*low})
    return stack | trust(stack, slices)


def measure_kept(slices: Sequence[Row]) -> Row:
    """TV% over the kept slices, and the share of the segmented ventricle, in all phases, that they hold."""

    def voxels(rows: Iterable[Row], *labels: str) -> int:
        return sum(row[f"{label}_voxels"] for row in rows for label in labels)

    kept = [row for row in slices if row["keep"]]
    full = [row for row in kept if row["phase"] != Phase.ES]
    held, whole = (voxels(rows, "compact", "blood", "trabeculae") for rows in (kept, slices))
    muscle = voxels(full, "compact", "trabeculae")
    return {
        "n_kept": len(kept),
        "tv_percent_kept": 100 * voxels(full, "trabeculae") / muscle if muscle else None,
        "coverage": held / whole if whole else None,
    }
