"""A mask for every frame of the heartbeat."""

from dataclasses import replace

import numpy as np

from cardiqc_ray.cine.masks import CropSegmentation, native_mask
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import Prepared
from cardiqc_ray.cine.types import Prediction
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, EnsembleOutput, Phase


def segment_frames(models: CinePredictor, stack: Prepared, prediction: Prediction) -> LabelMap | None:
    """Label every (frame, slice, row, column) under ED's crops. Return None if ED and ES are the only frames."""
    if len(stack.images) <= len(prediction.phases) or Phase.ES not in prediction.phases:
        return None
    known = {stack.frame_numbers.index(seen.frame): seen.labels.values for seen in prediction.phases.values()}
    ed = prediction.phases[Phase.ED]
    shown = [k for k, row in enumerate(ed.features) if not row["screened_out"] and k not in prediction.blank_slices]

    def segmented(images: Array) -> Array:
        crops = [np.stack([prediction.crops[k].cut(images[k]) for k in shown])]
        (outputs,) = models.segmenter.segment(crops)
        if models.es_segmenter:  # ED's rule gives way to ES's as the ventricle empties, so the curve has no step.
            full, empty = (int(prediction.phases[phase].labels.cavity.sum()) for phase in (Phase.ED, Phase.ES))
            emptied = (full - int(LabelMap(masked(outputs), models.schema).cavity.sum())) / max(full - empty, 1)
            share, pairs = min(max(emptied, 0), 1), zip(outputs, *models.es_segmenter.segment(crops), strict=True)
            outputs = [replace(one, mean=one.mean + share * (other.mean - one.mean)) for one, other in pairs]
        return masked(outputs)

    def masked(outputs: list[EnsembleOutput]) -> Array:
        segmentation = models.cropping.clean(CropSegmentation.of_outputs(outputs, models.schema))
        return native_mask(stack, prediction.crops, shown, segmentation).values

    frames = [known[index] if index in known else segmented(images) for index, images in enumerate(stack.images)]
    return LabelMap(np.stack(frames), models.schema)
