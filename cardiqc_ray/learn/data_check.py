"""What both pipelines do about labelled files that are at fault, and about masks that don't fit their images."""

from cardiqc_ray.core.errors import CardiqcError
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.layouts import DataCheck
from cardiqc_ray.methods.orientation import MISORIENTATIONS

# More misfits than this share of the masks point to a wrong label map or a wrong conversion.
_MAX_MISFIT_SHARE = 0.2


def raise_for_faults(
    findings: DataCheck, sound_masks: int, without_misfits: bool, max_shown: int | None = None
) -> None:
    """Raise one error that names the files at fault, if there are any.

    With `without_misfits`, misfits are only left out, provided that nothing else is wrong and that they are at most a
    fifth of the masks. More would leave a score of only the masks that happen to fit.
    """
    faults, misfits = findings.faults, findings.misfits
    few_misfits = len(misfits) <= _MAX_MISFIT_SHARE * (sound_masks + len(misfits))
    if not faults or (without_misfits and few_misfits and faults == misfits):
        return
    lines = faults[:max_shown]
    if hidden := len(faults) - len(lines):
        lines.append(f"And {hidden} more.")
    raise CardiqcError("\n".join(lines))


def moved_masks(values: Array) -> dict[str, Array]:
    """Undo each common mistake in storing a mask, where its shape allows. The keys say what was done, for a message."""
    moved = {wording: move(values) for wording, move in MISORIENTATIONS.items()}
    return {wording: mask for wording, mask in moved.items() if mask.shape == values.shape}
