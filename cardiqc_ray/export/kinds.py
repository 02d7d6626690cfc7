"""Where the exports of the two pipelines differ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array
from cardiqc_ray.export.cases import Structure, structures_of
from cardiqc_ray.export.cine_slices import right_in_doubt, teaching_anyway, without_wall
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.lge.tissues import Tissue
from cardiqc_ray.review.reviewed_run import ReviewedRun

# Late enhancement has no such setting, and its brightest pixels may be the scar.
_LATE_CLIP_PERCENTILE = 99.9


@dataclass(frozen=True)
class ExportKind:
    """`channel` names the images for nnU-Net, and `label_map` says whether `cardiqc train` takes such masks.

    From the slices table, `despite_verdict` gives the slices that teach although they were rejected, and
    `partly_labelled` those in which nothing outside the left ventricle can be learnt from.
    """

    description: str
    channel: str
    label_map: bool
    structures: Callable[[ReviewedRun], list[Structure]]
    clip_percentile: Callable[[ReviewedRun], float]
    despite_verdict: Callable[[pa.Table], Array]
    partly_labelled: Callable[[pa.Table], Array]


def _ventricles(run: ReviewedRun) -> list[Structure]:
    both = run.slices["rv_voxels"].null_count < len(run.slices)
    labels = {label.value: label for label in Label if both or label != Label.RIGHT_VENTRICLE}
    return structures_of(LabelMapping("ours", labels), list(labels))


def _tissues(run: ReviewedRun) -> list[Structure]:
    names = {Tissue.HEALTHY: "healthy_myocardium", Tissue.INFARCT: "infarct", Tissue.NO_REFLOW: "no_reflow"}
    wall = [Structure(tissue.value, tissue.value, name, Label.COMPACT) for tissue, name in names.items()]
    return [Structure(Tissue.CAVITY.value, Tissue.CAVITY.value, "cavity", Label.CAVITY), *wall]


def _none(slices: pa.Table) -> Array:
    return np.zeros(len(slices), bool)


EXPORT_KINDS = {
    "cine": ExportKind(
        "Short-axis cardiac MRI.",
        "cineMRI",
        True,
        _ventricles,
        lambda run: run.description["config"]["enhancement"]["clip_percentile"],
        teaching_anyway,
        lambda slices: right_in_doubt(slices) | without_wall(slices),
    ),
    "infarct": ExportKind(
        "Short-axis late gadolinium enhancement.", "LGE", False, _tissues, lambda _: _LATE_CLIP_PERCENTILE, _none, _none
    ),
}
