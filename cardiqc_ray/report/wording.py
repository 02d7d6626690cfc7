"""What the pages call the tables' columns and flags."""

from collections.abc import Mapping
from typing import NamedTuple


class Quantity(NamedTuple):
    """How a numeric column is shown. `digits` is the number of digits after the point."""

    title: str
    unit: str
    digits: int

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def for_scripts(quantities: Mapping[str, Quantity]) -> list[tuple[str, str, str, int]]:
    """List each column's name, title, unit and digits, as the pages' scripts take them."""
    return [(name, *quantity) for name, quantity in quantities.items()]


FLAGS = {
    "no_spacing": "The source has no spacing, so there are no mL or grams",
    "conflicting_spacing": "The header gives two different spacings",
    "impossible_spacing": "The header's spacing can't be right",
    "too_few_slices": "Too few slices, or too far apart, for volumes, mass or EF",
    "slices_far_apart": "The slices are over 13 mm apart, too far for the volumes to be accurate",
    "base_not_covered": "The stack seems to stop short of the ventricle's base",
    "apex_not_covered": "The stack seems to stop short of the ventricle's apex",
    "gap": "The mask has a gap: a slice of the ventricle was missed, or something beyond it looks like ventricle",
    "stroke_volumes_differ": "The left and right stroke volumes disagree: a leaking valve, a shunt, or a wrong contour",
    "wide_ef_interval": "EF is too uncertain: see its interval",
    "phase_image_missing": "An image of ED or ES is missing, and its neighbours in time stand in",
    "slices_not_segmented": "The published gate rejected slices before they were segmented, so there are no volumes",
    "phase_not_segmented": "One phase has no cavity at all",
    "uneven_phases": "One phase has far fewer segmented slices than the other, so EF is doubtful",
    "shifted_slices": "A slice lies off the line through its neighbours",
    "low_coverage": "Much of the segmented ventricle lies in rejected slices",
    "implausible_ef": "EF is outside the plausible range",
    "implausible_rv_ef": "The right ventricle's EF is outside the plausible range",
    "implausible_mass": "Mass is outside the plausible range",
    "implausible_volume": "EDV is outside the plausible range",
    "repeated_images": "Another stack has the very same pixels",
    "nan_pixels": "Some pixels weren't numbers, and were set to black",
    "lossy_compression": "A file was compressed with loss",
    "qform_differs_from_sform": "The NIfTI source places itself in two ways",
    "reacquired_slice": "A slice was acquired again, and the later one is used",
    "repeat_unusable": "A slice's repeat couldn't be used, so the earlier one is",
    "realigned_slices": "A slice with another field of view was put on the others' grid",
    "unplaced_images": "Images with no position may have been an end slice",
    "no_trigger_times": "The frames are ordered by number, since they aren't timed",
    "extra_slices_ignored": "Slices off the stack's even spacing were left out",
    "missing_slice": "A middle slice is missing, and the mean of its neighbours stands in for it",
    "missing_images": "Some images are missing, and were filled in",
    "resampled_frames": "Some slices have another number of frames, and the nearest in the heartbeat are used",
    "partial_cycle": "The frames cover too little of the heartbeat to be sure of ED and ES",
    "not_cine_contrast": "The blood doesn't stand out as in a cine: it may be late enhancement or T2",
    "stress": "The heart is at stress, by its description or its rate beside another stack's",
    "mixed_heart_rates": "The slices were acquired at very different heart rates",
    "missing_frames": "The same frame is missing from every slice",
    "unusual_orientation": "The plane is unusual for a short axis",
}
