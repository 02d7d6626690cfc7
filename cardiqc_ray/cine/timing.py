"""Bringing a cine's slices into time with each other, before any network sees them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cardiqc_ray.core.types import Array, Grid, Stack
from cardiqc_ray.methods.pixels import usable_pixels
from cardiqc_ray.methods.timing import FEWEST_FRAMES, FEWEST_SLICES, Timing, compare_slices

# A stack with no spacing is taken to show this much of the chest along its longer side.
_USUAL_FIELD_MM = 350


class TimedStack(NamedTuple):
    """A stack whose slices are in time as far as a shift can make them. `timing` is None if it has too few frames."""

    stack: Stack
    timing: Timing | None


def pixel_mm(grid: Grid, pixels: Array) -> tuple[float, float]:
    """Return the distances between rows and between columns, or a fair guess for a stack with no spacing."""
    usual_mm = _USUAL_FIELD_MM / max(pixels.shape[2:])
    return (grid.spacing.row, grid.spacing.column) if grid.spacing else (usual_mm, usual_mm)


def align_in_time(stack: Stack) -> TimedStack:
    """Shift each slice that runs ahead of or behind the others, so that it takes its own ED and ES."""
    stack = usable_pixels(stack)
    frames, slices = stack.pixels.shape[:2]
    if frames < FEWEST_FRAMES or slices < FEWEST_SLICES:
        return TimedStack(stack, None)
    timing = compare_slices(stack.pixels, pixel_mm(stack.grid, stack.pixels))
    if stack.phases:
        # The source names its ED and ES, and its reference masks belong to those frames. So a late slice stays late.
        agreement = np.where(timing.shifts, 0, timing.agreement)
        timing = replace(timing, shifts=np.zeros_like(timing.shifts), agreement=agreement)
    return TimedStack(stack.shifted(timing.shifts.tolist()), timing)
