"""Both ventricles' volumes through the heartbeat, and how fast they empty and fill."""

import numpy as np

from cardiqc_ray.cine.records import ALL_FRAMES, CURVES, CineStack, CurvePoint, MaskedCine
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.methods.curves import peak_rates, volume_curve


def measure_curves(stack: MaskedCine, volumes: CineStack) -> tuple[CineStack, list[CurvePoint]]:
    """Return the peak rates and the rows of tables/curves, which only a stack with a mask of every frame has.

    That mask gives each curve its shape. The `volumes` at ED and ES, which a reviewer may have corrected, scale it.
    """
    points, labels = CURVES.rows_in(stack.extra_rows), stack.extra_masks.get(ALL_FRAMES)
    frames = [point["frame"] for point in points]
    times = np.array([point["time_ms"] for point in points if point["time_ms"] is not None])

    def curve(region: Array | None, edv: float | None, esv: float | None) -> Array | None:
        if region is None or not (edv and esv):
            return None
        ed, es = (frames.index(stack.phases[phase].frame) for phase in (Phase.ED, Phase.ES))
        return volume_curve(np.count_nonzero(region, (2, 3)), ed, es, edv, esv)

    def peaks(curve_ml: Array | None) -> tuple[float | None, float | None]:
        return peak_rates(times, curve_ml) if curve_ml is not None and len(times) else (None, None)

    left = curve(labels.cavity if labels else None, volumes["edv_ml"], volumes["esv_ml"])
    right = curve(labels.right_ventricle if labels else None, volumes["rv_edv_ml"], volumes["rv_esv_ml"])
    rates = CineStack()
    rates["peak_ejection_ml_s"], rates["peak_filling_ml_s"] = peaks(left)
    rates["rv_peak_ejection_ml_s"], rates["rv_peak_filling_ml_s"] = peaks(right)
    return rates, [
        point | {"lv_ml": _volume_at(left, index), "rv_ml": _volume_at(right, index)}
        for index, point in enumerate(points)
    ]


def _volume_at(curve_ml: Array | None, index: int) -> float | None:
    return None if curve_ml is None else float(curve_ml[index])
