"""The measures that follow from a stack's volumes, its heart rate and its patient's size."""

from dataclasses import replace

from cardiqc_ray.cine.rows import CineRows, CineStack
from cardiqc_ray.cine.settings import CineSettings


def derive_measures(settings: CineSettings, rows: CineRows) -> CineRows:
    """Add the stroke volumes, the cardiac output, and the measures over the body surface area."""
    stack = rows.stack
    (left, right), rate, area = _stroke_volumes(stack), stack.get("heart_rate_bpm"), stack.get("bsa_m2")
    output = left * rate / 1000 if left is not None and rate else None

    def indexed(measure: float | None) -> float | None:
        return measure / area if area and measure is not None else None

    derived = CineStack(
        stroke_volume_ml=left,
        rv_stroke_volume_ml=right,
        cardiac_output_l_min=output,
        edv_ml_m2=indexed(stack.get("edv_ml")),
        esv_ml_m2=indexed(stack.get("esv_ml")),
        stroke_volume_ml_m2=indexed(left),
        mass_g_m2=indexed(stack.get("mass_g")),
        rv_edv_ml_m2=indexed(stack.get("rv_edv_ml")),
        rv_esv_ml_m2=indexed(stack.get("rv_esv_ml")),
        cardiac_output_l_min_m2=indexed(output),
    )
    return replace(rows, stack=stack | derived)


def _stroke_volumes(stack: CineStack) -> tuple[float | None, float | None]:
    """Return EDV − ESV of the left ventricle, and of the right."""
    volumes = (stack.get("edv_ml"), stack.get("esv_ml")), (stack.get("rv_edv_ml"), stack.get("rv_esv_ml"))
    left, right = (edv - esv if edv and esv else None for edv, esv in volumes)
    return left, right
