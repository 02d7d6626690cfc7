"""Following the ventricle through a stack, from the detector's boxes."""

import math
from collections.abc import Sequence

from cardiqc_ray.core.config import Cropping
from cardiqc_ray.core.types import Box, Detection
from cardiqc_ray.methods.crop import Crop

# A box this confident is believed anywhere; a merely plausible one only in line with the best.
SURE = 0.6
_PLAUSIBLE = 0.25


def place_crops(detections: Sequence[Detection], config: Cropping) -> list[Crop] | None:
    """A crop for every slice, or None where the detector found nothing plausible.

    A slice without a box of its own borrows the nearest ones. So the segmenter looks at every slice,
    and decides where the ventricle ends.
    """
    boxes = {k: box for k, found in enumerate(detections) if (box := found.ventricle) and box.confidence >= _PLAUSIBLE}
    if not boxes:
        return None
    anchor = max(
        boxes.values(),
        key=lambda box: sum(b.confidence**2 for b in boxes.values() if _in_line(b, box)) + box.confidence,
    )
    boxes = {k: box for k, box in boxes.items() if box.confidence >= SURE or _in_line(box, anchor)}
    largest = max(box.side for box in boxes.values())

    def nearest(index: int) -> Box:
        return boxes[min(boxes, key=lambda k: (abs(k - index), -boxes[k].confidence))]

    return [Crop.around(nearest(index), largest, config) for index in range(len(detections))]


def _in_line(box: Box, anchor: Box) -> bool:
    return math.dist((box.x, box.y), (anchor.x, anchor.y)) < 0.75 * anchor.side
