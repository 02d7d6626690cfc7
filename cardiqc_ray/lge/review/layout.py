"""The review of an infarct run."""

from cardiqc_ray.lge.report.pages import INFARCT_LAYOUT, MEASURES, open_infarcts
from cardiqc_ray.lge.review.corrections import outlined
from cardiqc_ray.review.page.layout import ReviewLayout

_HEADLINE = ("infarct_percent", "no_reflow_percent", "infarct_ml", "mass_g")

LGE_REVIEW = ReviewLayout(
    open_infarcts,
    lambda stack: (not stack["trusted"], (stack["infarct_high"] or 0) - (stack["infarct_low"] or 0)),
    lambda slices: 1 - slices["agreement"].to_numpy(),
    outlined,
    INFARCT_LAYOUT.words | {"headline": [[name, *MEASURES[name]] for name in _HEADLINE]},
    ("cavity_voxels", "myocardium_voxels"),
)
