"""A phantom whose wall moves in a known way, for checking strain. Its texture moves with it, as real tissue's does."""

import itertools
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.types import Array, Stack
from cardiqc_ray.phantom.heart import Heart

# How far the ventricle has emptied through a beat: ejection, early filling, a rest, and the atrial kick.
_BEAT = (0, 0.05, 0.35, 0.42, 0.6, 0.8, 0.97, 1)
_EMPTIED = (0, 0.03, 1, 0.97, 0.3, 0.25, 0, 0)
_BEAT_MS = 900
# A diseased sector is as wide as a basal segment, and fades into its neighbours over this angle.
_SECTOR_DEGREES = 60
_FADE_DEGREES = 30
# Tissue this far outside the wall moves a third as much as the epicardium.
_DRAG_MM = 25
_ANGLES = np.linspace(-math.pi, math.pi, 720, endpoint=False)


@dataclass(frozen=True)
class MovingHeart:
    """The `heart` at ED, deformed frame by frame. Frame 0 is ED.

    The sector around `diseased_degrees`, from the column axis towards the row axis, contracts only by the share
    `sector_strength`, and `sector_delay` of a beat late. By ES the heart has moved by `sway_mm` within the plane, and
    through it by the share `drift` of a slice, so that other tissue takes the place of that which was there.
    """

    heart: Heart = Heart(frames=20)  # noqa: RUF009 (it is frozen)
    noise: float = 20
    sway_mm: float = 2
    drift: float = 0.5
    diseased_degrees: float = 0
    sector_strength: float = 1
    sector_delay: float = 0

    def circumferential_percent(self) -> Array:
        """Return the true strain of all slices' mid-wall contours together, in each frame."""
        lengths = np.zeros(self.heart.frames)
        for frame, full in itertools.product(range(self.heart.frames), self._radii().values()):
            inner, outer = self._wall(full, _ANGLES, frame)
            contour = (inner + outer) / 2 * np.exp(1j * _ANGLES)
            lengths[frame] += np.abs(contour - np.roll(contour, 1)).sum()
        return 100 * (lengths / lengths[0] - 1)

    def render(self) -> tuple[Stack, LabelMap]:
        """Draw the cine, and both ventricles' labels (frame, slice, row, column)."""
        heart, radii, rng = self.heart, self._radii(), np.random.default_rng(self.heart.seed)
        still, labels = replace(heart, frames=1).render(right_ventricle=True)
        centre = np.argwhere(labels.ventricle[0, 1]).mean(0)
        pixels = np.repeat(still.pixels.astype(np.float32), heart.frames, 0)
        values = np.repeat(labels.values, heart.frames, 0)
        for frame, (index, full) in itertools.product(range(heart.frames), radii.items()):
            above, arrived = max(index - 1, min(radii)), self.drift * self._emptied(frame)
            here, there = (self._origins(centre, full, radii[source], frame) for source in (index, above))
            images = (
                cv2.remap(still.pixels[0, source].astype(np.float32), *origins, cv2.INTER_LINEAR)
                for source, origins in ((index, here), (above, there))
            )
            pixels[frame, index] = np.average(list(images), 0, [1 - arrived, arrived])
            values[frame, index] = cv2.remap(labels.values[0, index], *here, cv2.INTER_NEAREST)
        noisy = np.abs(pixels + rng.normal(0, self.noise, pixels.shape)).astype(np.uint16)
        times = tuple((np.arange(heart.frames) * _BEAT_MS / heart.frames).tolist())
        return Stack(noisy, still.grid, tuple(range(heart.frames)), times_ms=times), LabelMap(values)

    def _radii(self) -> dict[int, float]:
        """Return the cavity's radius at ED in each slice that has one."""
        return {index: self.heart.cavity_radius(index, 0) for index in range(1, self.heart.slices - 1)}

    def _emptied(self, frame: int, delay: Array | float = 0) -> Array:
        return np.interp((frame / self.heart.frames - np.asarray(delay)) % 1, _BEAT, _EMPTIED)

    def _wall(self, full: float, angles: Array, frame: int) -> tuple[Array, Array]:
        """Return the radii of the endocardium and the epicardium, between which the wall keeps its area."""
        off_centre = np.abs(np.degrees(np.angle(np.exp(1j * (angles - math.radians(self.diseased_degrees))))))
        diseased = np.interp(off_centre, [_SECTOR_DEGREES / 2, _SECTOR_DEGREES / 2 + _FADE_DEGREES], [1, 0])
        emptied = self._emptied(frame, diseased * self.sector_delay) * (1 + diseased * (self.sector_strength - 1))
        inner = full * np.sqrt(1 - self.heart.ejection_fraction * emptied)
        return inner, np.sqrt(inner**2 + (full + self.heart.wall) ** 2 - full**2)

    def _origins(self, centre: Array, full: float, source: float, frame: int) -> tuple[Array, Array]:
        """Find each pixel's column and row at ED, in a slice whose cavity then had the radius `source`."""
        spacing, wall = self.heart.spacing, self.heart.wall
        rows, columns = np.indices(self.heart.shape)
        x = (columns - centre[1]) * spacing.column - self.sway_mm * self._emptied(frame)
        y = (rows - centre[0]) * spacing.row
        radius, angles = np.hypot(x, y), np.arctan2(y, x)
        inner, outer = self._wall(full, angles, frame)
        through = ((radius**2 - inner**2) / (outer**2 - inner**2)).clip(0)
        at_ed = np.select(
            [radius < inner, radius < outer],
            [radius * source / inner, np.sqrt(source**2 + through * ((source + wall) ** 2 - source**2))],
            radius + (source + wall - outer) * np.exp((outer - radius) / _DRAG_MM),
        )
        across, down = (
            centre[1] + at_ed * np.cos(angles) / spacing.column,
            centre[0] + at_ed * np.sin(angles) / spacing.row,
        )
        return across.astype(np.float32), down.astype(np.float32)
