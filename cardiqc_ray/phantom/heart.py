"""A beating left ventricle in a chest, drawn from circles so that its volumes have closed forms."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import MUSCLE_G_PER_ML, Array, Grid, Spacing, Stack


def smooth_field(shape: tuple[int, ...], cells: int, rng: np.random.Generator) -> Array:
    """Draw Gaussian noise that changes about `cells` times across the image."""
    coarse = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


@dataclass(frozen=True)
class Heart:
    """A synthetic heart whose volumes are known exactly. Lengths are in mm.

    Slice 0 lies above the base and the last one beyond the apex, so both are empty. Frame 0 is ED and frame `frames //
    2` is ES. Wall and trabeculae keep their area as the heart beats.
    """

    radius: float = 27
    wall: float = 8
    ejection_fraction: float = 0.55
    trabeculae: int = 4
    slices: int = 10
    frames: int = 2
    shape: tuple[int, int] = (200, 224)
    spacing: Spacing = Spacing(10, 1.5, 1.5)  # noqa: RUF009 (a tuple is immutable)
    seed: int = 0

    @classmethod
    def random(cls, seed: int, frames: int = 2) -> "Heart":
        rng = np.random.default_rng(seed)
        pixel = round(rng.uniform(1.35, 1.7), 2)
        return cls(
            radius=rng.uniform(22, 33),
            wall=rng.uniform(6, 12),
            ejection_fraction=rng.uniform(0.25, 0.65),
            trabeculae=int(rng.integers(2, 8)),
            slices=int(rng.integers(9, 12)),
            frames=frames,
            spacing=Spacing(10, pixel, pixel),
            seed=seed,
        )

    @property
    def edv_ml(self) -> float:
        return self._ml(sum(self.cavity_radius(k, 0) ** 2 for k in self._ventricular))

    @property
    def esv_ml(self) -> float:
        return self.edv_ml * (1 - self.ejection_fraction)

    @property
    def compact_ml(self) -> float:
        return self._ml(sum((self.cavity_radius(k, 0) + self.wall) ** 2 for k in self._ventricular)) - self.edv_ml

    @property
    def trabeculae_ml(self) -> float:
        return self._ml(sum(self.trabeculae * self._trabecula_radius(k) ** 2 for k in self._ventricular))

    @property
    def measures(self) -> dict[str, float]:
        """The true values, by their columns in the stacks table."""
        return {
            "edv_ml": self.edv_ml,
            "esv_ml": self.esv_ml,
            "ef_percent": 100 * self.ejection_fraction,
            "mass_g": self.compact_ml * MUSCLE_G_PER_ML,
            "tv_percent": 100 * self.trabeculae_ml / (self.trabeculae_ml + self.compact_ml),
        }

    def render(self, right_ventricle: bool = False) -> tuple[Stack, LabelMap]:
        """Draw the 16-bit cine and its labels (frame, slice, row, column), of the left ventricle or of both."""
        rng = np.random.default_rng([self.seed, 1])
        x, y = self._coordinates(rng)
        blood, muscle, noise = rng.uniform(0.7, 0.95), rng.uniform(0.15, 0.3), rng.uniform(0.01, 0.03)
        shading = np.exp(0.12 * smooth_field(self.shape, 3, rng))
        pixels = np.zeros((self.frames, self.slices, *self.shape), np.uint16)
        labels = np.zeros(pixels.shape, np.uint8)
        for k in range(self.slices):
            chest, turn = self._chest(x, y, rng), rng.uniform(0, 2 * math.pi)
            for frame in range(self.frames):
                image = chest.copy()
                if k in self._ventricular:
                    reach = self.cavity_radius(k, frame) + self.wall
                    right = np.hypot((x + 0.95 * reach) / 0.95, y / 1.2)
                    image[right < reach + 3] = muscle
                    image[right < reach] = 0.92 * blood
                    labels[frame, k] = self._ventricle(x, y, k, frame, turn)
                    image[labels[frame, k] > 0] = muscle
                    image[labels[frame, k] == Label.CAVITY] = blood
                    if right_ventricle:
                        labels[frame, k][(right < reach) & (labels[frame, k] == 0)] = Label.RIGHT_VENTRICLE
                image = cv2.GaussianBlur(image * shading, (0, 0), 0.6)
                pixels[frame, k] = 1000 * np.hypot(image + rng.normal(0, noise, x.shape), rng.normal(0, noise, x.shape))
        return Stack(pixels, Grid(self.spacing), tuple(range(self.frames))), LabelMap(labels)

    @property
    def _ventricular(self) -> range:
        return range(1, self.slices - 1)

    def _ml(self, squared_radii: float) -> float:
        return math.pi * squared_radii * self.spacing.slice / 1000

    def cavity_radius(self, k: int, frame: int) -> float:
        depth = (k - 1) / (self.slices - 2)
        emptied = math.sin(math.pi / 2 * frame / max(1, self.frames // 2)) ** 2
        return self.radius * math.sqrt((1 - depth**2) * (1 - self.ejection_fraction * emptied))

    def _trabecula_radius(self, k: int) -> float:
        """Return a radius so small that the discs neither touch each other nor leave the cavity at ES."""
        sine = math.sin(math.pi / max(self.trabeculae, 2))
        room = self.cavity_radius(k, 0) * math.sqrt(1 - self.ejection_fraction) * sine / (1 + sine)
        return min(0.16 * self.cavity_radius(k, 0), 0.95 * room)

    def _ventricle(self, x: Array, y: Array, k: int, frame: int, turn: float) -> Array:
        inner, full = self.cavity_radius(k, frame), self.cavity_radius(k, 0)
        distance, small = np.hypot(x, y), self._trabecula_radius(k)
        labels = np.zeros(x.shape, np.uint8)
        labels[distance**2 < inner**2 + (full + self.wall) ** 2 - full**2] = Label.COMPACT
        labels[distance < inner] = Label.CAVITY
        for angle in turn + np.linspace(0, 2 * math.pi, self.trabeculae, endpoint=False):
            apart = np.hypot(x - (inner - small) * math.cos(angle), y - (inner - small) * math.sin(angle))
            labels[apart < small] = Label.TRABECULAE
        return labels

    def _coordinates(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return each pixel's x and y in mm from the ventricle's axis, with the right ventricle towards −x."""
        rows, columns = np.indices(self.shape)
        across = (columns - self.shape[1] / 2) * self.spacing.column + rng.uniform(-20, 20)
        down = (rows - self.shape[0] / 2) * self.spacing.row + rng.uniform(-20, 20)
        angle = rng.uniform(-0.8, 0.8)
        return across * math.cos(angle) + down * math.sin(angle), down * math.cos(angle) - across * math.sin(angle)

    def _chest(self, x: Array, y: Array, rng: np.random.Generator) -> Array:
        body = np.hypot((x - 5) / 145, (y - 10) / 115)
        ragged = 0.05 * smooth_field(self.shape, 9, rng)
        image = 0.32 + 0.06 * smooth_field(self.shape, 24, rng)
        image[np.hypot((x - 55) / 60, (y + 35) / 50) + ragged < 1] = 0.04
        image[np.hypot((x + 35) / 80, (y - 70) / 38) + ragged < 1] = 0.42
        image[np.hypot(x - 80, y - 55) < 11] = 0.8
        image[body + ragged / 3 > 0.9] = 1.0
        image[body > 1] = 0
        return image
