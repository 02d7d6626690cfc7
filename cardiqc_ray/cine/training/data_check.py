"""What a labelled frame must be like to be learnt from."""

import numpy as np

from cardiqc_ray.cine.training.mask_fit import cavity_misfit, misfit, systolic_misfit
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Phase
from cardiqc_ray.labelled.frames import Frame
from cardiqc_ray.labelled.label_maps import LabelMapping

_WIDTH_MM, _MAX_SLICE_MM = (10, 160), 30
# A failing heart ejects so little that two sound masks may be all but equal.
_MAX_ES_OVER_ED = 1.05


class Misfit(BadInput):
    """A mask that doesn't seem to have been drawn on its image. Unlike other faults, that is a matter of degree."""


def _promised(frame: Frame, mapping: LabelMapping, systolic: bool) -> frozenset[Label]:
    """Many hospitals draw no wall at ES."""
    bare = systolic and not frame.labels.myocardium.any()
    return mapping.labelled - {Label.COMPACT} if bare else mapping.labelled


def lacking(frame: Frame, mapping: LabelMapping, systolic: bool) -> bool:
    """Whether the mask lacks what its label map promises. Beside a left ventricle, the right one may be out of view."""
    labels, promised = frame.labels, _promised(frame, mapping, systolic)
    if Label.CAVITY not in promised:
        return not labels.right_ventricle.any()
    return not labels.cavity.any() or (Label.COMPACT in promised and not labels.myocardium.any())


def cavity_size(frame: Frame) -> int:
    """Of the left ventricle, or where that isn't drawn, of the right."""
    return int(np.count_nonzero(frame.labels.cavity) or np.count_nonzero(frame.labels.right_ventricle))


def check_frame(frame: Frame, mapping: LabelMapping, systolic: bool = False) -> None:
    walled = Label.COMPACT in _promised(frame, mapping, systolic)
    if lacking(frame, mapping, systolic):
        needed = "a cavity or a myocardium" if walled else "a cavity"
        raise BadInput(f'under the label map "{mapping.name}", the mask lacks {needed}')
    if not np.isfinite(frame.pixels).all() or frame.pixels.min() == frame.pixels.max():
        raise BadInput("its image is constant, or has pixels that aren't numbers")
    if spacing := frame.grid.spacing:
        drawn = frame.labels.ventricle if Label.CAVITY in mapping.labelled else frame.labels.right_ventricle
        width = 2 * np.sqrt(drawn.sum((1, 2)).max() * spacing.pixel_mm2 / np.pi)
        if not _WIDTH_MM[0] <= width <= _WIDTH_MM[1] or spacing.slice > _MAX_SLICE_MM:
            raise BadInput(
                f"by its image's spacing, the ventricle is {width:.0f} mm wide and its slices {spacing.slice:g} mm "
                "apart, which is impossible. Check the header"
            )
    judge = cavity_misfit if not walled else systolic_misfit if systolic else misfit
    if fault := judge(frame.pixels, frame.labels):
        raise Misfit(fault)


def check_phases(ed: Frame, es: Frame) -> None:
    if cavity_size(es) > _MAX_ES_OVER_ED * cavity_size(ed):
        raise BadInput(f"the cavity is larger at {Phase.ES} than at {Phase.ED}. Check that they aren't swapped")
