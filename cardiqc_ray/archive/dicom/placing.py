"""Work out a stack's grid in space, and how each slice's pixels get onto it."""

import numpy as np

from cardiqc_ray.archive.dicom.planes import rounding_mm
from cardiqc_ray.archive.dicom.slices import SAME_DIRECTION_RADIANS, SAME_SIZE_SHARE, Slice
from cardiqc_ray.archive.volumes.nifti import LPS_TO_RAS, grid_from_affine
from cardiqc_ray.core.manifest import Move
from cardiqc_ray.core.types import Array, Grid, Spacing

# The stated field of view is rounded, and scanners widen it a little to fit their matrix.
_FIELD_OF_VIEW_TOLERANCE = 0.05
# A smaller field of view is in other units, or a token.
_SMALLEST_FIELD_OF_VIEW_MM = 50
# Scanners reconstruct a multiple of this many pixels across the field of view.
_MATRIX_STEP = 16
_LARGEST_MATRIX = 1024


def has_conflicting_spacing(slice_: Slice) -> bool:
    """Say whether the slice's pixel size contradicts its field of view, `ReconstructionDiameter`.

    Either side of the image may span that. If neither does, the image may have been cropped or padded, and then the
    pixel size still divides the field of view into a scanner's matrix. Tools that lost the size write 1 × 1.
    """
    diameter_mm, (_, _, spacing, shape) = slice_.series.diameter_mm, slice_.plane
    if diameter_mm < _SMALLEST_FIELD_OF_VIEW_MM:
        return False
    misfit = np.abs(np.multiply(spacing, shape) / diameter_mm - 1).min()
    if spacing == (1, 1):
        return bool(misfit * diameter_mm > 1)
    if misfit <= _FIELD_OF_VIEW_TOLERANCE:
        return False
    matrix, stored = _MATRIX_STEP * round(diameter_mm / max(spacing) / _MATRIX_STEP), max(shape)
    # Doubling or halving is resizing without a new pixel size, unless fewer pixels are left than were sampled.
    is_cropped = stored < slice_.series.sampled_points
    is_resized = stored in (2 * matrix, 4 * matrix) or (matrix in (2 * stored, 4 * stored) and not is_cropped)
    return is_resized or matrix > _LARGEST_MATRIX or abs(matrix * max(spacing) - diameter_mm) > 1


def place_slices(
    slices: list[Slice], indices: Array, heights: list[float], typical: Slice
) -> tuple[Grid, list[Move | None]]:
    """Return the grid in the format of `typical`, with each slice at its index, and the move of each slice, if any.

    The slices' corners lie on a line, which may lean. Where they don't, the odd ones are moved onto an upright line. A
    single slice has its thickness as its spacing. If that isn't stated, or a slice's pixel size is contradicted, the
    grid has no spacing, so no volumes.
    """
    orientation, _, (row_mm, column_mm), shape = typical.plane
    axes, pixel = np.reshape(orientation, (2, 3)), np.array([column_mm, row_mm])
    # Stored directions are rounded, so they are only nearly at right angles: invert rather than project.
    to_pixels = np.linalg.inv(np.vstack([axes, typical.normal]).T)[:2] / pixel[:, None]
    turns, corners = map(np.array, zip(*(_in_plane(slice_, to_pixels, pixel) for slice_ in slices), strict=True))
    plain = np.array([slice_.plane.shape == shape for slice_ in slices]) & (turns == np.eye(2)).all((1, 2))
    rounding = rounding_mm(slices)
    tolerance = max(0.5, rounding / pixel.min())
    on_line = plain if plain.any() else np.ones_like(plain)
    origin, lean = _line(corners[on_line], indices[on_line], tolerance, upright_first=bool(rounding))
    shifts = corners - origin - indices[:, None] * lean
    shifts[plain & (np.abs(shifts).max(1) <= tolerance)] = 0
    shifts = np.where(np.abs(shifts - shifts.round()) < 0.01, shifts.round(), shifts)
    moves = [
        None if is_plain and not shift.any() else Move(*np.column_stack([turn, shift]).ravel().tolist())
        for is_plain, turn, shift in zip(plain, turns, shifts, strict=True)
    ]
    distance = (heights[-1] - heights[0]) / int(indices[-1]) if len(slices) > 1 else typical.series.thickness
    is_known = distance > 0 and not any(map(has_conflicting_spacing, slices))
    spacing = Spacing(round(distance, 4), row_mm, column_mm) if is_known else None
    affine = np.eye(4)
    affine[:3, :2] = axes.T * pixel
    affine[:3, 2] = affine[:3, :2] @ lean + (distance if distance > 0 else 1) * typical.normal
    affine[:3, 3] = affine[:3, :2] @ origin + heights[0] * typical.normal
    return grid_from_affine(LPS_TO_RAS @ affine, spacing), moves


def _in_plane(slice_: Slice, to_pixels: Array, pixel: Array) -> tuple[Array, Array]:
    """Return the matrix from a slice's (column, row) to the grid's, and where the slice's first pixel then lies.

    A tilted slice is laid flat about its middle, and not foreshortened. What is nearly square to the grid is made so.
    """
    orientation, position, spacing, shape = slice_.plane
    axes, sizes = np.reshape(orientation, (2, 3)).T, np.array(spacing[::-1])
    directions = pixel[:, None] * to_pixels @ axes
    directions /= np.linalg.norm(directions, axis=0)
    if np.abs(directions - directions.round()).max() < SAME_DIRECTION_RADIANS:
        directions = directions.round()
    turn = directions * sizes / pixel[:, None]
    if np.abs(turn - turn.round()).max() < SAME_SIZE_SHARE:
        turn = turn.round()
    middle = (np.array(shape[::-1]) - 1) / 2
    return turn, to_pixels @ (position + axes @ (sizes * middle)) - turn @ middle


def _line(corners: Array, indices: Array, tolerance: float, upright_first: bool) -> tuple[Array, Array]:
    """Fit a line through the slices' corners. Return the corner at index 0, and its step from one index to the next."""
    upright = np.median(corners, axis=0), np.zeros(2)
    if len(corners) == 1 or (upright_first and np.abs(corners - upright[0]).max() <= tolerance):
        return upright
    lean = (corners[-1] - corners[0]) / (indices[-1] - indices[0])
    origin = corners[0] - indices[0] * lean
    return (origin, lean) if np.abs(corners - origin - indices[:, None] * lean).max() <= tolerance else upright
