"""Following the ventricle through a stack, from the detector's boxes."""

import math
from collections.abc import Sequence

import numpy as np

from cardiqc_ray.core.config import Cropping
from cardiqc_ray.core.types import Array, Box, Detection
from cardiqc_ray.methods.crop import Crop
from cardiqc_ray.methods.shapes import bounds, stray_pieces

_PLAUSIBLE_CONFIDENCE = 0.25
SURE_CONFIDENCE = 0.6
# A box is in line with its neighbour if their centres are closer than this.
_IN_LINE_LV_WIDTHS = 0.45
# The side of the search crop around the left ventricle.
_SEARCH_CROP_LV_WIDTHS = 2.7
# The side of the search crop in the image's middle, as a share of the image's longer side.
_MIDDLE_CROP_SHARE = 0.6
# The final crop's side is at least this share of the search crop's.
_MIN_HEART_CROP_SHARE = 0.5


def ventricle_evidence(found: Detection) -> float:
    """Return the area of a slice's ventricle box if the detector is sure of it, and else 0."""
    return found.ventricle.area if found.ventricle and found.ventricle.confidence >= SURE_CONFIDENCE else 0.0


def cavity_evidence(found: Detection) -> float:
    """Return the area of a slice's cavity box, weighted by the detector's confidence."""
    return found.cavity.area * found.cavity.confidence if found.cavity else 0.0


def follow(candidates: Sequence[Sequence[Detection]]) -> list[Detection]:
    """Choose the left ventricle among each slice's candidates, which come most confident first.

    In one slice the stomach or an atrium can look the better ventricle. The true one is the column
    with the most confidence through the whole stack, and it is followed from slice to slice.
    """

    def column_through(start: int, anchor: Box) -> list[Detection]:
        column = [Detection()] * len(candidates)
        for order in (range(start, len(candidates)), range(start, -1, -1)):
            last = anchor
            for k in order:
                in_line = (found for found in candidates[k] if _near(found.ventricle, last, anchor.side))
                column[k] = next(in_line, Detection())
                if (box := column[k].ventricle) and box.confidence >= _PLAUSIBLE_CONFIDENCE:
                    last = box
        return column

    def support(column: list[Detection]) -> float:
        return sum(found.ventricle.confidence**2 for found in column if found.ventricle)

    boxes = [(k, found.ventricle) for k, in_slice in enumerate(candidates) for found in in_slice if found.ventricle]
    if not boxes:
        return [Detection()] * len(candidates)
    boxes.sort(key=lambda placed: -placed[1].confidence)
    strongest = max((column_through(k, box) for k, box in boxes), key=support)
    # The strongest column is followed again from its surest, largest box, in case a stray box led to it.
    members = [(k, found.ventricle) for k, found in enumerate(strongest) if found.ventricle]
    return column_through(*max(members, key=lambda placed: placed[1].confidence ** 2 * placed[1].side))


def _near(box: Box | None, other: Box, width: float) -> bool:
    return box is not None and math.dist((box.x, box.y), (other.x, other.y)) < _IN_LINE_LV_WIDTHS * width


def search_crops(detections: Sequence[Detection], shape: tuple[int, ...], size: int) -> list[Crop]:
    """Return the crops in which to look for both ventricles.

    The first is around the left ventricle, with room for the right on any side. Where the detector isn't sure, as with
    some malformed hearts, there is also one in the image's middle.
    """
    boxes = [box for found in detections if (box := found.ventricle) and box.confidence >= _PLAUSIBLE_CONFIDENCE]
    crops = []
    if boxes:
        x, y = np.average([(box.x, box.y) for box in boxes], 0, [box.area * box.confidence for box in boxes]).tolist()
        crops.append(Crop(x, y, _SEARCH_CROP_LV_WIDTHS * max(box.side for box in boxes), size))
    if sum(box.confidence >= SURE_CONFIDENCE for box in boxes) < len(detections) / 3:
        crops.append(Crop(shape[1] / 2, shape[0] / 2, _MIDDLE_CROP_SHARE * max(shape), size))
    return crops


def heart_crop(search: Crop, hearts: Array, margin: float) -> Crop:
    """Return the crop around both ventricles, given their pixels (slice, row, column) in the `search` crop."""
    if not (box := bounds(np.max(hearts & ~stray_pieces(hearts), 0))):
        return search
    box = search.in_image(box)
    return Crop(box.x, box.y, max(margin * box.side, _MIN_HEART_CROP_SHARE * search.side), search.size)


def place_crops(detections: Sequence[Detection], config: Cropping) -> list[Crop] | None:
    """Return a crop for every slice, or None where the detector found nothing plausible.

    A slice that has no box borrows the nearest. So the segmenter looks at every slice, and decides where the ventricle
    ends.
    """
    boxes = {
        k: box
        for k, found in enumerate(detections)
        if (box := found.ventricle) and box.confidence >= _PLAUSIBLE_CONFIDENCE
    }
    if not boxes:
        return None
    largest = max(box.side for box in boxes.values())

    def nearest(index: int) -> Box:
        return boxes[min(boxes, key=lambda k: (abs(k - index), -boxes[k].confidence))]

    return [Crop.around(nearest(index), largest, config) for index in range(len(detections))]
