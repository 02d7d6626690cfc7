"""Whether a stack's slices follow each other evenly, and whether each slice's frames show one level of the chest.

The short axis cuts the body at a slant, so the spine and the chest wall move across the picture by the same amount from
each slice to the next. Breathing hardly changes that. A skipped level doubles the move, and a repeated one has none.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from cardiqc_ray.core.types import Array

_PIXEL_MM = 3
# Shading that is smoother than this belongs to the coil, and is left out.
_DETAIL_MM = 9
_LARGEST_MOVE_MM = 36
# A gap between two slices is compared with so many gaps on either side.
_GAPS_BESIDE = 3


@dataclass(frozen=True)
class Levels:
    """Three numbers for each slice. Those that need the slice before are NaN for the first, and beside a blank one.

    `likeness` is its correlation with the slice before, at the shift that fits best. `steps` is how many of the
    stack's usual steps seem to lie between the two. `frame_likeness` is the lowest correlation among its own frames.
    """

    likeness: Array
    steps: Array
    frame_likeness: Array


def compare_levels(pixels: Array, pixel_mm: tuple[float, float]) -> Levels:
    """Compare the slices of a stack (frame, slice, row, column), whose rows and columns are `pixel_mm` apart."""
    count = len(pixels)
    # The second frame shows two levels that take turns, and the others show two that follow each other.
    details = _details(pixels[sorted({0, min(1, count - 1), count // 3, 2 * count // 3, count - 1})], pixel_mm)
    flat = details.reshape(*details.shape[:2], -1).swapaxes(0, 1)
    frame_likeness = (flat @ flat.swapaxes(1, 2)).min((1, 2))
    spectra = np.fft.rfft2(_unit(details.mean(0)))
    one_apart, two_apart = (_correlations(spectra[k:], spectra[:-k], details.shape[2:]) for k in (1, 2))
    shown = np.count_nonzero(flat, (1, 2)) > 0
    known = np.append(False, shown[1:] & shown[:-1])
    likeness, steps = np.full((2, len(shown)), np.nan)
    for index in np.flatnonzero(known).tolist():
        gap, near = index - 1, np.arange(max(index - 1 - _GAPS_BESIDE, 0), min(index + _GAPS_BESIDE, len(one_apart)))
        single = near[(near != gap) & known[near + 1]]
        double = single[np.isin(single + 1, single)]
        likeness[index] = one_apart[gap].max()
        if len(double):
            usual = one_apart[single].mean(0)
            further = two_apart[double].mean(0) - usual
            steps[index] = 1 + (one_apart[gap] - usual) @ further / max(further @ further, 1e-6)
    return Levels(likeness, steps, np.where(shown, frame_likeness, np.nan))


def _details(pixels: Array, pixel_mm: tuple[float, float]) -> Array:
    """Shrink each picture, and keep its edges, with faint ones counting almost as much as those of bright fat."""
    rows, columns = np.clip(np.multiply(pixels.shape[2:], pixel_mm) / _PIXEL_MM, 8, 256).round().astype(int).tolist()
    small = np.array(
        [
            [cv2.resize(image.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) for image in frame]
            for frame in pixels
        ]
    )
    small = np.sqrt(np.minimum(small, np.percentile(small[:, :, ::2, ::2], 99)).clip(small.min()) - small.min())
    edges = small - [[cv2.GaussianBlur(image, (0, 0), _DETAIL_MM / _PIXEL_MM) for image in frame] for frame in small]
    edges[np.ptp(small, axis=(2, 3)) == 0] = 0
    fading = np.outer(np.hanning(rows), np.hanning(columns)).astype(np.float32) ** 0.25
    return _unit(np.tanh(edges / (edges.std() or 1)) * fading)


def _unit(images: Array) -> Array:
    norms = np.linalg.norm(images, axis=(-2, -1), keepdims=True)
    return images / np.where(norms > 0, norms, 1)


def _correlations(first: Array, second: Array, shape: tuple[int, ...]) -> Array:
    """Correlate pairs of pictures, given as spectra, at every shift up to the largest move: (pair, shift)."""
    reach = _LARGEST_MOVE_MM // _PIXEL_MM
    rows, columns = (np.arange(-reach, reach + 1) % side for side in shape)
    return np.fft.irfft2(first * second.conj(), shape)[:, rows[:, None], columns].reshape(len(first), len(rows) ** 2)
