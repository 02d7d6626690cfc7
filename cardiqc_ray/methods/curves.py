"""A ventricle's volume through the heartbeat, and how fast it empties and fills."""

import numpy as np

from cardiqc_ray.core.types import Array

# A slice is unsteady if its largest step between frames, as a share of its largest area, is this many times the median.
_UNSTEADY_STEP_RATIO = 1.6
_RATE_OVER_MS = 50
# Frames that are further apart than this miss the peak.
_LONGEST_FRAME_MS = 100
# Between two peaks of filling, the rate falls to this share of the smaller.
_DIP_SHARE = 0.5
# Filling that is slower than this share of the fastest is no peak but a rest, if it lasts this long.
_LEAST_PEAK_SHARE = 0.2
_REST_MS = 100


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


def beat_length_ms(times_ms: Array) -> float:
    """Return the length of the beat that frames at these times span, with the step from the last back to the first."""
    return float(np.ptp(times_ms) * len(times_ms) / (len(times_ms) - 1))


def peak_rates(times_ms: Array, volumes_ml: Array) -> tuple[float | None, float | None]:
    """Return the peak ejection rate and the peak filling rate in mL/s.

    Each is measured over 50 ms, or over one frame where that is longer. The last frame isn't joined to the first, since
    a cine may stop short of the whole beat.
    """
    _, rates = _rates(times_ms, volumes_ml)
    if not len(rates):
        return None, None
    return float(-rates.min()) if rates.min() < 0 else None, float(rates.max()) if rates.max() > 0 else None


def filling_peaks(times_ms: Array, volumes_ml: Array, ed: int, es: int) -> tuple[float | None, float | None]:
    """Return the peak rates in mL/s of early filling, soon after ES, and of atrial filling, just before ED.

    They count as two only if filling slows to half of the smaller one in between. A single peak is early filling if a
    rest follows it, as in atrial fibrillation or a cine that stops before the atrial kick. Otherwise the two have
    merged, as at a fast heart rate, and neither is known.
    """
    middles, rates = _rates(times_ms, volumes_ml)
    if not len(rates):
        return None, None
    beat_ms = beat_length_ms(times_ms)
    since_es, diastole_ms = ((times - times_ms[es]) % beat_ms for times in (middles, times_ms[ed]))
    order = np.argsort(since_es)
    order = order[since_es[order] < diastole_ms]
    since_es, rates = since_es[order], rates[order]
    if len(rates) < 3 or rates.max() <= 0:
        return None, None
    # For each moment: the fastest filling up to it, and the fastest from it on.
    before, after = np.maximum.accumulate(rates), np.maximum.accumulate(rates[::-1])[::-1]
    smaller = np.minimum(before, after)
    between = (rates <= _DIP_SHARE * smaller) & (smaller >= _LEAST_PEAK_SHARE * rates.max())
    if between.any():
        dip = np.where(between, smaller - rates, 0).argmax()
        return float(before[dip]), float(after[dip])
    resting = since_es[after < _LEAST_PEAK_SHARE * rates.max()]
    return float(rates.max()) if len(resting) and diastole_ms - resting[0] >= _REST_MS else None, None


def _rates(times_ms: Array, volumes_ml: Array) -> tuple[Array, Array]:
    """Return the middles of all spans that start or end at a frame, and the rate of filling in mL/s over each."""
    if len(times_ms) < 3 or (frame_ms := float(np.median(np.diff(times_ms)))) > _LONGEST_FRAME_MS:
        return np.empty(0), np.empty(0)
    span = max(_RATE_OVER_MS, frame_ms)
    starts = np.clip(np.append(times_ms, times_ms - span), times_ms[0], times_ms[-1] - span)
    rates = 1000 * (np.interp(starts + span, times_ms, volumes_ml) - np.interp(starts, times_ms, volumes_ml)) / span
    return starts + span / 2, rates
