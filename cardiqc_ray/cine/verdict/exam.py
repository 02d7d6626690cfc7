"""A measured cine as the verdict reads it: its rows as arrays, with the slices in order from the base."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from cardiqc_ray.cine.presence.model import without_gaps
from cardiqc_ray.cine.rows import CineSlice, CineStack
from cardiqc_ray.core.masked_stack import LEFT, RIGHT
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.core.verdicts import is_drawn

ED, ES = 0, 1
# Bundles store each ventricle's verdict under these names, and its presence under those of `cine.types.Ventricle`.
Side = Literal["left", "right"]


@dataclass(frozen=True)
class VentricleSlices:
    """One ventricle's slices, as arrays (phase, slice). Sizes are shares of its EDV.

    `candidates` is the cavity that a slice has, or would have if the ventricle reached it.
    `misplaced` is the chance that it is wrongly counted or wrongly left out. `risk` is the chance of a poor outline,
    and `blur` the share of the cavity that the networks expect to have wrong. Where a person drew, those three are 0.
    """

    edv_voxels: float
    sizes: Array
    candidates: Array
    misplaced: Array
    risk: Array
    blur: Array

    @cached_property
    def remaining(self) -> float:
        """ESV as a share of EDV."""
        return float(self.sizes[ES].sum())

    @cached_property
    def filled(self) -> Array:
        """The sizes with any hole or dip in the ventricle filled from the slices on either side."""
        return np.array(list(map(without_gaps, self.sizes)))

    @cached_property
    def at_an_end(self) -> Array:
        """Mark the ventricle's first and last slices, and those beyond them."""
        inside = np.pad(self.filled > 0, ((0, 0), (1, 1)))
        return ~(inside[:, :-2] & inside[:, 2:])


@dataclass(frozen=True)
class Exam:
    """A stack's row, and its slices' rows at ED and at ES."""

    stack: CineStack
    phases: tuple[Sequence[CineSlice], Sequence[CineSlice]]
    _columns: dict[str, Array] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of_rows(cls, stack: CineStack, slices: Sequence[CineSlice]) -> Self | None:
        """Return None for a stack with no EF."""
        if stack.get("ef_percent") is None:
            return None
        ed, es = (
            sorted((row for row in slices if row["phase"] == phase), key=lambda row: row["position"])
            for phase in (Phase.ED, Phase.ES)
        )
        return cls(stack, (ed, es))

    def column(self, name: str) -> Array:
        """Return a column of the slices (phase, slice), with NaN for null."""
        if name not in self._columns:
            self._columns[name] = np.array([[row.get(name) for row in rows] for rows in self.phases], float)
        return self._columns[name]

    @cached_property
    def indices(self) -> list[int]:
        """Each slice's `slice_index`."""
        return [row["slice_index"] for row in self.phases[ED]]

    @cached_property
    def left(self) -> VentricleSlices:
        voxels = self.column("blood_voxels") + self.column("trabeculae_voxels")
        return self._ventricle(LEFT, voxels, "lv", self.column("risk"), self.column("expected_cavity_dice"))

    @cached_property
    def right(self) -> VentricleSlices | None:
        if self.stack.get("rv_ef_percent") is None:
            return None
        voxels, risk, dice = map(self.column, ("rv_voxels", "rv_risk", "expected_rv_dice"))
        return self._ventricle(RIGHT, voxels, "rv", risk, dice)

    def ventricle(self, side: Side) -> VentricleSlices | None:
        return self.left if side == "left" else self.right

    @cached_property
    def wall(self) -> Array:
        """The left ventricle's wall in each slice, as a share of its EDV."""
        return self.column("compact_voxels") / self.left.edv_voxels

    @cached_property
    def length_over_width(self) -> float:
        """The left ventricle's length at ED over its widest outer diameter, or NaN without a spacing."""
        edv_ml, step_mm = self.stack.get("edv_ml"), self.stack.get("slice_spacing_mm")
        if not (edv_ml and step_mm):
            return np.nan
        areas_mm2 = 1000 * edv_ml * (self.left.sizes + self.wall)[ED] / step_mm
        return float(np.sqrt(areas_mm2 / areas_mm2.max()).sum() * step_mm / (2 * np.sqrt(areas_mm2.max() / np.pi)))

    def between_slices(self, name: str) -> Array:
        """Return a column that compares a slice with the one before it in the file, for each gap from the base on."""
        values = self.column(name)[ED]
        filled = self.column("interpolated")[ED] > 0
        return np.where(
            filled[1:] | filled[:-1], np.nan, values[1:] if self.indices[0] < self.indices[-1] else values[:-1]
        )

    def _ventricle(self, region: str, voxels: Array, prefix: str, risk: Array, dice: Array) -> VentricleSlices:
        by_model = np.array([[not is_drawn(row, region) for row in rows] for rows in self.phases])
        presence, candidates = self.column(f"{prefix}_presence"), self.column(f"{prefix}_candidate_voxels")
        # A blank image beside the ventricle doesn't show that it has ended.
        drawn = np.pad(voxels > 0, ((0, 0), (1, 1)))
        hidden = (self.column("rms_contrast_before") == 0) & (drawn[:, :-2] | drawn[:, 2:])
        misplaced = np.where(voxels, 1 - presence, np.fmax(presence, hidden / 2))
        doubts = np.nan_to_num([misplaced, risk, 1 - dice]) * by_model
        edv = voxels[ED].sum()
        return VentricleSlices(edv, voxels / edv, np.where(voxels, voxels, np.nan_to_num(candidates)) / edv, *doubts)
