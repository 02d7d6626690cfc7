"""Following the ventricle through a stack, from the detector's boxes."""

import math
from collections.abc import Sequence

from cardiqc_ray.core.config import Cropping
from cardiqc_ray.core.types import Box, Detection
from cardiqc_ray.methods.crop import Crop

_PLAUSIBLE = 0.25
# A box is in line with another if their centres are closer than this share of the other's side.
_IN_LINE = 0.7


def follow(candidates: Sequence[Sequence[Detection]]) -> list[Detection]:
    """Choose among each slice's candidates, which come most confident first.

    In one slice the stomach or an atrium can look the better ventricle. The true one is the column
    with the most confidence through the whole stack, and only boxes in line with it are taken.
    """

    def in_line_with(anchor: Box) -> list[Detection]:
        def near(box: Box | None) -> bool:
            return box is not None and math.dist((box.x, box.y), (anchor.x, anchor.y)) < _IN_LINE * anchor.side

        return [next((one for one in found if near(one.ventricle)), Detection()) for found in candidates]

    def support(column: list[Detection]) -> float:
        return sum(one.ventricle.confidence**2 for one in column if one.ventricle)

    boxes = [one.ventricle for found in candidates for one in found if one.ventricle]
    if not boxes:
        return [Detection()] * len(candidates)
    # The strongest column is drawn again about its own surest, largest box, in case a stray one led to it.
    strongest = max(map(in_line_with, sorted(boxes, key=lambda box: -box.confidence)), key=support)
    members = [one.ventricle for one in strongest if one.ventricle]
    return in_line_with(max(members, key=lambda box: box.confidence**2 * box.side))


def place_crops(detections: Sequence[Detection], config: Cropping) -> list[Crop] | None:
    """A crop for every slice, or None where the detector found nothing plausible.

    A slice without a box of its own borrows the nearest. So the segmenter looks at every slice,
    and decides where the ventricle ends.
    """
    boxes = {k: box for k, found in enumerate(detections) if (box := found.ventricle) and box.confidence >= _PLAUSIBLE}
    if not boxes:
        return None
    largest = max(box.side for box in boxes.values())

    def nearest(index: int) -> Box:
        return boxes[min(boxes, key=lambda k: (abs(k - index), -boxes[k].confidence))]

    return [Crop.around(nearest(index), largest, config) for index in range(len(detections))]
