"""A ventricle's volume through the heartbeat, and how fast it empties and fills."""

import numpy as np

from cardiqc_ray.core.types import Array

# A slice is unsteady if its largest step between frames, as a share of its largest area, is this many times the median.
_UNSTEADY_STEP_RATIO = 1.6
_RATE_OVER_MS = 50
# Frames that are further apart than this miss the peak.
_LONGEST_FRAME_MS = 100


def steady_curve(areas: Array) -> Array:
    """Sum the cavity's `areas` (frame, slice) in each frame, over the slices whose cavity changes smoothly.

    The base descends steadily, but a basal slice is ventricle in one frame and atrium in the next. Left in, that step
    would pass for the fastest ejection.
    """
    areas = areas[:, areas.any(0)].astype(float)
    if not areas.size or len(areas) < 2:
        return areas.sum(1)
    steps = np.abs(np.diff(areas, axis=0)).max(0) / areas.max(0)
    return areas[:, steps <= _UNSTEADY_STEP_RATIO * np.median(steps)].sum(1)


def volume_curve(areas: Array, ed: int, es: int, edv_ml: float, esv_ml: float) -> Array | None:
    """Return the volume in mL in each frame, or None if the cavity doesn't shrink.

    It is `steady_curve`, scaled to be EDV in the frame `ed` and ESV in the frame `es`, and clipped to that range. The
    unsteady slices thus add their volume in step with the others.
    """
    curve = steady_curve(areas)
    if curve[ed] <= curve[es] or edv_ml <= esv_ml:
        return None
    return np.interp(curve, [curve[es], curve[ed]], [esv_ml, edv_ml])


def peak_rates(times_ms: Array, volumes_ml: Array) -> tuple[float | None, float | None]:
    """Return the peak ejection rate and the peak filling rate in mL/s.

    Each is measured over 50 ms, or over one frame where that is longer. The last frame isn't joined to the first, since
    a cine may stop short of the whole beat.
    """
    if len(times_ms) < 3 or (frame_ms := float(np.median(np.diff(times_ms)))) > _LONGEST_FRAME_MS:
        return None, None
    span = max(_RATE_OVER_MS, frame_ms)
    starts = np.clip(np.append(times_ms, times_ms - span), times_ms[0], times_ms[-1] - span)
    rates = 1000 * (np.interp(starts + span, times_ms, volumes_ml) - np.interp(starts, times_ms, volumes_ml)) / span
    return float(-rates.min()) if rates.min() < 0 else None, float(rates.max()) if rates.max() > 0 else None
