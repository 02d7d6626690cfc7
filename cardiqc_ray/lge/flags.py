"""Warnings about a stack of late enhancement. Each names a way in which its measures may mislead."""

from cardiqc_ray.core.wording import Worded


class InfarctFlag(Worded):
    TOO_FEW_SLICES = "too_few_slices", "Too few slices, or too far apart, to stand for the whole ventricle"
    PARTIAL_VENTRICLE = (
        "partial_ventricle",
        "The slices cover only part of the ventricle, and the sizes are of that part",
    )
    DOUBTFUL_MASK = "doubtful_mask", "The segmenters disagree about the myocardium: look at the contours"
    DOUBTFUL_SLICES = (
        "doubtful_slices",
        "The segmenters disagree about some slices, as they may beyond the base or the apex",
    )
    BORDERLINE = "borderline", "The probability lies between 0.2 and 0.8"
    WIDE_INTERVAL = "wide_interval", "The infarct's share is too uncertain: see its interval"
    UNFAMILIAR_CONTRAST = "unfamiliar_contrast", "A magnitude image, and the bundle learnt from phase-sensitive ones"
    NOT_LATE_CONTRAST = (
        "not_late_contrast",
        "The pixels look like a cine's, although the header or the config says late enhancement",
    )
