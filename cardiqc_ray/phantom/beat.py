"""A whole heartbeat made from a real ED and ES, for simulating faults of timing. Labelled data seldom has the cine."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from cardiqc_ray.core.types import Array

# The flow between ED and ES is found on pictures that are this many times smaller.
_FLOW_REDUCTION = 2
# Flowing blood flickers in patches of about this many pixels.
_FLICKER_PIXELS = 5


@dataclass(frozen=True)
class Rhythm:
    """How far a ventricle has `emptied`, from 0 at ED to 1 at ES, at some `times`, which are shares of the beat."""

    times: tuple[float, ...]
    emptied: tuple[float, ...]

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        """Draw a beat with ejection, early filling, a rest and the atrial kick. Fast hearts have a late ES."""
        start, es, kick = rng.uniform(0.02, 0.08), rng.uniform(0.32, 0.5), rng.uniform(0.05, 0.45)
        ejection = np.linspace(start, es, 4)[:-1].tolist()
        filling = (es + (1 - es) * np.array([0.1, rng.uniform(0.35, 0.5), 0.72, 0.96])).tolist()
        return cls((0, *ejection, es, *filling, 1), (0, 0.02, 0.45, 0.85, 1, 0.96, kick + 0.05, kick, 0.02, 0))

    @property
    def es(self) -> float:
        return self.times[int(np.argmax(self.emptied))]

    def at(self, times: Array) -> Array:
        return np.interp(times % 1, self.times, self.emptied)


def beat(ed: Array, es: Array, emptied: Array, rng: np.random.Generator) -> Array:
    """Morph slices in 0..1 from ED towards ES, as far as `emptied` (frame, slice) says.

    A morph alone is far more orderly than a real cine, so the frames get noise, and flicker where things move. ED and
    ES have their own already.
    """
    frames = np.empty((len(emptied), *ed.shape), np.float32)
    noise, flicker = rng.uniform(0.005, 0.03), rng.uniform(0.2, 1.5)
    rows, columns = np.indices(ed.shape[1:], np.float32)
    grid, patches = np.dstack([columns, rows]), np.array(ed.shape[1:]) // _FLICKER_PIXELS + 1
    for index, (full, empty) in enumerate(zip(ed, es, strict=True)):
        flow, moving = _flow(full, empty), cv2.GaussianBlur(np.abs(full - empty), (0, 0), 3)
        grain = noise * rng.standard_normal((2 * len(full), full.shape[1]), np.float32)
        flickering = rng.standard_normal((len(emptied), *patches), np.float32)
        flickering = flickering + np.roll(flickering, 1, 0)
        for frame, share in enumerate(emptied[:, index].tolist()):
            forwards, backwards = (
                cv2.remap(image, grid + way * flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
                for image, way in ((full, -share), (empty, 1 - share))
            )
            image = forwards + share * (backwards - forwards)
            added = flicker * moving * image * cv2.resize(flickering[frame], full.shape[::-1])
            added += grain[(top := rng.integers(len(full))) : top + len(full)]
            frames[frame, index] = np.abs(image + min(10 * share * (1 - share) + 0.1, 1) * added)
    return frames


def _flow(first: Array, second: Array) -> Array:
    small = [
        cv2.convertScaleAbs(cv2.resize(image, None, None, 1 / _FLOW_REDUCTION, 1 / _FLOW_REDUCTION), alpha=255)
        for image in (first, second)
    ]
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    finder.setFinestScale(0)
    return _FLOW_REDUCTION * cv2.resize(finder.calc(*small, None), first.shape[::-1])  # type: ignore[call-overload]
