"""What the cine's pages show, and what they call it."""

from cardiqc_ray.core.types import Row
from cardiqc_ray.report.pages import Renderer
from cardiqc_ray.report.stack_views import SET_BY_REVIEW, Layout
from cardiqc_ray.report.wording import FLAGS, Quantity

render = Renderer("cardiqc_ray.cine.report")

MEASURES = {
    "edv_ml": Quantity("EDV", "mL", 0),
    "esv_ml": Quantity("ESV", "mL", 0),
    "ef_percent": Quantity("EF", "%", 1),
    "rv_edv_ml": Quantity("Right EDV", "mL", 0),
    "rv_esv_ml": Quantity("Right ESV", "mL", 0),
    "rv_ef_percent": Quantity("Right EF", "%", 1),
    "cavity_ml": Quantity("Cavity, one frame", "mL", 0),
    "mass_g": Quantity("Mass", "g", 0),
    "tv_percent": Quantity("TV%", "", 1),
}
INDEXED = {
    "stroke_volume_ml": Quantity("Stroke volume", "mL", 0),
    "rv_stroke_volume_ml": Quantity("Right stroke volume", "mL", 0),
    "heart_rate_bpm": Quantity("Heart rate", "/min", 0),
    "cardiac_output_l_min": Quantity("Cardiac output", "L/min", 1),
    "edv_ml_m2": Quantity("EDV index", "mL/m²", 0),
    "esv_ml_m2": Quantity("ESV index", "mL/m²", 0),
    "mass_g_m2": Quantity("Mass index", "g/m²", 0),
}
REGIONAL = {
    "max_wall_mm": Quantity("Thickest wall", "mm", 1),
    "fractal_dimension": Quantity("Fractal dimension, mean", "", 2),
    "fractal_dimension_apical_max": Quantity("Fractal dimension, apical maximum", "", 2),
}
RATES = {
    "peak_ejection_ml_s": Quantity("Peak ejection rate", "mL/s", 0),
    "peak_filling_ml_s": Quantity("Peak filling rate", "mL/s", 0),
}
METRICS = {
    "entropy": Quantity("Entropy", "bits", 2),
    "rms_contrast": Quantity("RMS contrast", "grey levels", 1),
    "sharpness": Quantity("Sharpness", "mean Sobel magnitude", 1),
}
# For the pages' scripts.
WORDS: Row = {
    "measures": [[name, *quantity] for name, quantity in MEASURES.items()],
    "further": [[name, *quantity] for name, quantity in (INDEXED | REGIONAL | RATES).items()],
    "metrics": [[name, *quantity] for name, quantity in METRICS.items()],
    "flags": FLAGS,
    "order": "share",
    "tiles": ["raw", "enhanced"],
    "outlines": ["right_ventricle", "trabeculae", "epicardium", "endocardium"],
}
SHOWN_OF_A_SLICE = (
    *("phase", "slice_index", "risk", "quality", "segmented", "model_keep", "model_reason"),
    *("rv_keep", "fractal_dimension"),
)
CINE_LAYOUT = Layout(
    render,
    "stack.html",
    ("viewer.js", "bullseye.js", "player.js", "cine-stack.js"),
    WORDS,
    (*SHOWN_OF_A_SLICE, *SET_BY_REVIEW),
    ("stack_id", "group", "vendor", *MEASURES, "ef_low", "ef_high", "trusted", "doubt", "coverage", "flags", "review"),
    {
        "slices": lambda view: len(view["slices"]),
        "rejected": lambda view: sum(not row["keep"] for row in view["slices"]),
        "decisions": lambda view: len(view["decisions"]),
    },
    ("segments", "curves"),
)
