"""What the writers of an export are given, and what they give back."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array, Grid
from cardiqc_ray.labelled.label_maps import LabelMapping

# A path inside the export, and the file's content.
File = tuple[str, bytes]
_NAMES = {Label.COMPACT: "myocardium", Label.CAVITY: "cavity", Label.TRABECULAE: "trabeculae"}
_NAMES |= {Label.RIGHT_VENTRICLE: "right_ventricle"}
# Runs of release 0.2.0 stored these maps with the right ventricle as background.
_RIGHT_VENTRICLE = {("acdc", 1), ("mnms", 3)}


@dataclass(frozen=True)
class Structure:
    """`value` stands for it in the export, and `source_value` in the masks that the export is made from.

    The source values of `merged` count as it too.
    """

    value: int
    source_value: int
    name: str
    meaning: Label
    merged: tuple[int, ...] = ()


@dataclass(frozen=True)
class ExportCase:
    """One phase of a stack. Only the `usable` slices of `values` may be learnt from, and not where `unsure`.

    `corrected` says that a person set some of the values.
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

    @property
    def name(self) -> str:
        return f"{self.stack_id}_{self.phase}"

    def labelled(self, withheld: int) -> Array:
        """With the value `withheld` wherever nothing may be learnt."""
        return np.where(self.usable[:, None, None] & np.logical_not(self.unsure), self.values, np.uint8(withheld))


def structures_of(mapping: LabelMapping, values: list[int]) -> list[Structure]:
    """All `values` but the background's, each a structure of its own. nnU-Net wants them numbered without gaps."""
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
    """With the trabeculae merged into the cavity, and numbered without a gap."""
    merged = tuple(one.source_value for one in structures if one.meaning == Label.TRABECULAE)
    return [
        replace(one, value=number, merged=merged if one.meaning == Label.CAVITY else ())
        for number, one in enumerate((one for one in structures if one.source_value not in merged), 1)
    ]


def label_map_file(structures: list[Structure], derived: bool) -> File:
    """For `cardiqc train --labels`. Trabeculae that were `derived` mustn't pass for an expert's."""
    meanings = {
        one.value: Label.CAVITY if derived and one.meaning == Label.TRABECULAE else one.meaning for one in structures
    }
    return "labels.yaml", "".join(
        f"{value}: {_NAMES.get(own, 'background')}\n" for value, own in meanings.items()
    ).encode()


def renumbered(mask: Array, structures: list[Structure]) -> Array:
    values = np.zeros(mask.shape, np.uint8)
    for structure in structures:
        values[np.isin(mask, [structure.source_value, *structure.merged])] = structure.value
    return values
