"""Corrections, applied in order to the model's masks.

Each belongs to the frame that it was made on. So when ED or ES is moved, those of its old frame wait there.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.masked_stack import LEFT, RIGHT, FrameMask, MaskedStack
from cardiqc_ray.core.rows import SliceRow
from cardiqc_ray.core.types import Array, Phase
from cardiqc_ray.lge.tissues import INFARCT, Tissue
from cardiqc_ray.review.decisions import CORRECTIONS, Action, Decision

# In a correction's labels, a pixel that it leaves as it is.
UNTOUCHED = 255


@dataclass(frozen=True)
class CorrectedStack(MaskedStack):
    """A stack under its corrections, beside the `model`'s masks and those that it had `before_cleaning`."""

    model: Mapping[Phase, FrameMask] = field(kw_only=True)
    before_cleaning: Mapping[Phase, FrameMask] = field(kw_only=True, default_factory=dict)

    def as_drawn(self, phase: Phase) -> FrameMask:
        """Return a phase's mask with its specks, which the brush must see so that small strokes can add up."""
        return self.before_cleaning.get(phase, self.phases[phase])


def pack(values: Array) -> str:
    """Encode labels as the log holds them: one byte each, by slice, row and column, in zlib and then base64."""
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values, np.uint8).tobytes())).decode()


def unpack(text: str, shape: tuple[int, ...]) -> Array:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(shape).copy()
    except (ValueError, zlib.error):
        raise BadInput("a correction's labels in the review log are damaged, or don't fit the stack") from None


def corrections_among(decisions: Iterable[Decision]) -> list[Decision]:
    return [decision for decision in decisions if decision.action in CORRECTIONS]


def effective(corrections: Iterable[Decision], masks: Mapping[Phase, FrameMask]) -> list[Decision]:
    """Leave out the files and strokes that changed no slice of these masks, which `replay` has made."""
    rows = (row for mask in masks.values() for row in mask.slices)
    changing = {decision for row in rows for decisions in row.get("changed", {}).values() for decision in decisions}
    return [one for one in corrections if one.id in changing or one.action not in (Action.REPLACE, Action.PAINT)]


def replay(model: Mapping[Phase, FrameMask], decisions: Iterable[Decision]) -> dict[Phase, FrameMask]:
    """Apply the corrections to the model's masks. A phase that is moved to the other's frame swaps with it."""
    frames = {mask.frame: mask for mask in model.values()}
    chosen = {phase: mask.frame for phase, mask in model.items()}
    untouched = dict(frames)
    for decision in corrections_among(decisions):
        phase, frame = decision.phase, decision.frame
        if phase not in chosen or frame is None:
            raise BadInput("a correction in the review log names a phase that the stack lacks")
        if decision.action == Action.MOVE:
            if frame not in frames:
                like = model[phase].labels
                values = unpack(decision.labels or "", like.values.shape)
                rows = cast(list[SliceRow], decision.slices or [])
                frames[frame] = untouched[frame] = FrameMask(frame, replace(like, values=values), rows)
            chosen = {other: chosen[phase] if at == frame else at for other, at in chosen.items()} | {phase: frame}
        elif frame in frames:  # If not, the move to it was undone.
            frames[frame] = _corrected(frames[frame], decision, untouched[frame].labels)
    return {
        phase: replace(
            frames[frame],
            slices=[row | {"phase": phase, "moved": frame != model[phase].frame} for row in frames[frame].slices],
        )
        for phase, frame in chosen.items()
    }


def _corrected(mask: FrameMask, decision: Decision, model: LabelMap) -> FrameMask:
    """Apply one correction, and note in each slice's row what it `changed`, and which ventricles are now `drawn`.

    A ventricle that is taken out of a slice and put back in, or the other way round, is the model's again.
    """
    values, schema, index = mask.labels.values.copy(), mask.labels.schema, decision.slice_index
    meant = values if index is None else values[index]
    regions = [region for region in (LEFT, RIGHT) if region in schema and decision.region in (None, region)]
    if decision.region == INFARCT and INFARCT in schema:  # A reviewer said that there is none. The wall stays.
        meant[schema.mask(INFARCT, meant)] = Tissue.HEALTHY
        regions = [LEFT]
    elif decision.action != Action.PAINT:
        for region in regions:
            meant[schema.mask(region, meant)] = 0
    if decision.labels:
        given = unpack(decision.labels, meant.shape)
        np.copyto(meant, given, where=given != UNTOUCHED)
    labels, rows = replace(mask.labels, values=values), list(mask.slices)
    for region in regions:
        for k in _slices_set(decision, region, mask, labels):
            changed, drawn = rows[k].get("changed", {}), set(rows[k].get("drawn", ()))
            restored = (
                decision.action in (Action.INCLUDE, Action.EXCLUDE)
                and region in drawn
                and np.array_equal(only_region(labels[k], region), only_region(model[k], region))
            )
            rows[k] = rows[k] | {
                "changed": changed | {region: [*changed.get(region, ()), decision.id]},
                "drawn": sorted(drawn - {region} if restored else drawn | {region}),
            }
    return FrameMask(mask.frame, labels, rows)


def _slices_set(decision: Decision, region: str, before: FrameMask, after: LabelMap) -> list[int]:
    """List the slices in which a correction makes this ventricle a person's, which unchanged ones aren't.

    A file that keeps none of the earlier outlines was drawn anew, so its empty slices are a person's too.
    """
    if decision.slice_index is not None and decision.action != Action.PAINT:
        return [decision.slice_index]
    old, new = (labels.values * labels.region(region) for labels in (before.labels, after))
    # The right ventricle gives way to the left, without anybody having drawn it.
    changed = ((old != new) & ~after.ventricle if region == RIGHT else old != new).any((1, 2))
    if decision.action == Action.REPLACE:
        if region == LEFT:
            changed |= [row.get("edited", False) for row in before.slices]
        if new.any() and changed[new.any((1, 2))].all():
            changed[:] = True
    return np.flatnonzero(changed).tolist()


def only_region(labels: LabelMap, region: str) -> Array:
    """Make the labels of a correction that sets this ventricle, and leaves the rest."""
    return np.where(labels.region(region), labels.values, np.uint8(UNTOUCHED))


def proposed_outline(
    model: Mapping[Phase, FrameMask], decisions: Sequence[Decision], phase: Phase, index: int, region: str
) -> Array | None:
    """Propose labels for a slice that is ventricle after all: those that it had last, or else the nearest slice's."""
    decisions = corrections_among(decisions)
    now = replay(model, decisions)[phase]
    earlier = (
        mask.labels[index]
        for count in range(len(decisions), -1, -1)
        for mask in replay(model, decisions[:count]).values()
        if mask.frame == now.frame
    )
    found = next((labels for labels in earlier if labels.region(region).any()), None)
    if found is None:
        nearest = sorted(np.flatnonzero(now.labels.region(region).any((1, 2))).tolist(), key=lambda k: abs(k - index))
        if not nearest:
            return None
        found = now.labels[nearest[0]]
    labels = only_region(found, region)
    return np.where(now.labels[index].ventricle, np.uint8(UNTOUCHED), labels) if region == RIGHT else labels
