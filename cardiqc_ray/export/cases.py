"""What the writers of all formats are given: a case, which is one frame of a stack, and its mask's structures."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array, Grid
from cardiqc_ray.labelled.label_maps import LabelMapping

# A path inside the export, and the file's content.
File = tuple[str, bytes]
# The `phase` of a frame that is neither ED nor ES.
OTHER_PHASE = "other"
_NAMES = {
    Label.COMPACT: "myocardium",
    Label.CAVITY: "cavity",
    Label.TRABECULAE: "trabeculae",
    Label.RIGHT_VENTRICLE: "right_ventricle",
}
# Runs of release 0.2.0 stored these label maps with the right ventricle as background.
_RIGHT_VENTRICLE = {("acdc", 1), ("mnms", 3)}


@dataclass(frozen=True)
class Structure:
    """One label of the exported masks.

    `value` stands for it in the export, and `source_value` in the masks that the export is made from. `merged` are
    further source values that become part of it. `box_class` names a YOLO class, beyond those of the ventricles, whose
    box includes it.
    """

    value: int
    source_value: int
    name: str
    meaning: Label
    merged: tuple[int, ...] = ()
    box_class: str | None = None


@dataclass(frozen=True)
class ExportCase:
    """A phase or another frame of a stack, with its image in `pixels` and its mask in `values`.

    Only the `usable` slices can be learnt from, and in them only the pixels that aren't `unsure`. `corrected` says that
    a person set some of the mask. `source_frames` gives each slice's frame in the source, where some slice was shifted
    in time and so isn't of `frame`.
    """

    stack_id: str
    phase: str
    frame: int
    pixels: Array
    values: Array
    usable: Array
    grid: Grid
    unsure: Array | bool = False
    corrected: bool = False
    source_frames: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.stack_id}_frame{self.frame:03}" if self.phase == OTHER_PHASE else f"{self.stack_id}_{self.phase}"

    def source_frame(self, slice_index: int) -> int:
        return self.source_frames[slice_index] if self.source_frames else self.frame

    def labelled(self, withheld: int) -> Array:
        """Return the mask, with the value `withheld` wherever nothing can be learnt."""
        return np.where(self.usable[:, None, None] & np.logical_not(self.unsure), self.values, np.uint8(withheld))


def structures_of(mapping: LabelMapping, values: list[int]) -> list[Structure]:
    """Make a structure of each of the `values` except the background's, numbered without gaps as nnU-Net wants."""
    meanings = {0: Label.BACKGROUND} | mapping.meanings
    background = next((value for value in sorted(values) if meanings[value] == Label.BACKGROUND), None)
    names = {
        value: "right_ventricle" if (mapping.name, value) in _RIGHT_VENTRICLE else _NAMES.get(meanings[value], "other")
        for value in sorted(values)
        if value != background
    }
    uses = Counter(names.values())
    return [
        Structure(number, value, name if uses[name] == 1 else f"{name}_{value}", meanings[value])
        for number, (value, name) in enumerate(names.items(), 1)
    ]


def without_trabeculae(structures: list[Structure]) -> list[Structure]:
    """Merge the trabeculae into the cavity, and number the remaining structures without a gap."""
    merged = tuple(structure.source_value for structure in structures if structure.meaning == Label.TRABECULAE)
    remaining = [structure for structure in structures if structure.source_value not in merged]
    return [
        replace(structure, value=number, merged=merged if structure.meaning == Label.CAVITY else ())
        for number, structure in enumerate(remaining, 1)
    ]


def label_map_file(structures: list[Structure], derived: bool) -> File:
    """Make labels.yaml, for `cardiqc train --labels`.

    Trabeculae that a rule `derived` are listed as cavity, so that they can't pass for an expert's.
    """
    meanings = {
        structure.value: Label.CAVITY if derived and structure.meaning == Label.TRABECULAE else structure.meaning
        for structure in structures
    }
    return "labels.yaml", "".join(
        f"{value}: {_NAMES.get(meaning, 'background')}\n" for value, meaning in meanings.items()
    ).encode()


def renumbered(mask: Array, structures: list[Structure]) -> Array:
    """Translate a mask from the structures' source values to their exported values."""
    values = np.zeros(mask.shape, np.uint8)
    for structure in structures:
        values[np.isin(mask, [structure.source_value, *structure.merged])] = structure.value
    return values
