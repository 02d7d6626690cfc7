"""A patient's images together with their reference masks."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cardiqc_ray.cine.training.trabeculae import derive_trabeculae
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Phase, Stack
from cardiqc_ray.methods.pixels import Framing, without_padding
from cardiqc_ray.methods.stack_shape import MIN_SLICES
from cardiqc_ray.phantom.heart import Heart

LEFT_LABELS = frozenset({Label.COMPACT, Label.CAVITY, Label.TRABECULAE})
# Trabeculae are drawn, or derived, only within a wall.
OF_THE_WALL = frozenset({Label.COMPACT, Label.TRABECULAE})
ALL_LABELS = LEFT_LABELS | {Label.RIGHT_VENTRICLE}


@dataclass(frozen=True)
class Case:
    """One exam. `name` is its own, and `patient` is shared by the exams of one person.

    `stack.phases` names every frame of `stack`, and `labels` has one map for each. A lone frame may be `named` ED or
    ES. Only the structures in `labelled` are drawn. `weight` and `other_convention` are those of its `data_set`.
    `reviewed` masks began as a model's, and a reviewer accepted or corrected them.
    """

    name: str
    patient: str
    group: str | None
    stack: Stack
    labels: tuple[LabelMap, ...]
    synthetic: bool = False
    labelled: frozenset[Label] = LEFT_LABELS
    named: Phase | None = None
    data_set: str | None = None
    weight: float = 1
    other_convention: bool = False
    reviewed: bool = False

    @property
    def sets_the_standard(self) -> bool:
        """Whether its left ventricle is drawn as the bundle should draw it, so that it can show a mask to be wrong."""
        return Label.CAVITY in self.labelled and not self.other_convention

    @property
    def systolic(self) -> list[bool]:
        """For each frame, whether it is ES."""
        phases = sorted(self.stack.phases, key=self.stack.phases.__getitem__)
        return [Phase.ES in (phase, self.named) for phase in phases]

    @cached_property
    def labelled_in(self) -> list[frozenset[Label]]:
        """For each frame. Many draw the wall or the right ventricle at ED alone, and it is then unlabelled at ES."""
        labelled = [self.labelled] * len(self.labels)
        for region, structures in (("myocardium", OF_THE_WALL), ("right_ventricle", {Label.RIGHT_VENTRICLE})):
            if any(drawn := [getattr(labels, region).any() for labels in self.labels]):
                labelled = [own if has else own - structures for own, has in zip(labelled, drawn, strict=True)]
        return labelled

    @cached_property
    def fingerprints(self) -> tuple[str, str]:
        """Hashes that recognise this patient under any name: of the pixels, and of the masks' areas.

        The second survives flips and another bit depth; the first survives new masks.
        """
        areas = [sorted(part.sum((1, 2)).tolist()) for mask in self.labels for part in (mask.cavity, mask.myocardium)]
        return self.stack.digest, hashlib.sha256(repr(areas).encode()).hexdigest()[:16]

    @property
    def all_fingerprints(self) -> set[str]:
        """Its fingerprints and those of each frame alone, by which a bundle knows the patients that it learnt from."""
        alone = (
            replace(self, stack=replace(self.stack, pixels=pixels[None]), labels=(labels,))
            for pixels, labels in zip(self.stack.pixels, self.labels, strict=True)
        )
        # The areas of one or two slices could be another patient's by chance, and a lone right ventricle adds none.
        kinds = 2 if len(self.labels[0]) >= MIN_SLICES and Label.CAVITY in self.labelled else 1
        return {fingerprint for case in (self, *alone) for fingerprint in case.fingerprints[:kinds]}

    @cached_property
    def content_hash(self) -> str:
        """Changes with anything in the case that training reads."""
        labels = b"".join(mask.values.tobytes() for mask in self.labels)
        facts = self.stack.digest, self.stack.grid.spacing, sorted(self.labelled), self.systolic, self.other_convention
        return hashlib.sha256(repr((facts, self.weight)).encode() + labels).hexdigest()

    def with_derived_trabeculae(self) -> "Case":
        """The rule needs the wall, so a case without one stays as it is."""
        if Label.COMPACT not in self.labelled:
            return self
        labels = tuple(map(derive_trabeculae, self.stack.pixels, self.labels))
        return replace(self, labels=labels, labelled=self.labelled | {Label.TRABECULAE})

    def framed(self, frame: int, config: Enhancement) -> tuple[Array, LabelMap]:
        """A frame's images in 0..1 and its labels, framed as for a prediction."""
        framing = Framing.standard_for(self.stack, config)
        labels = without_padding(self.labels[frame].values, framing.padding)
        return framing.apply(self.stack.pixels[frame]), LabelMap(labels)

    def teaching(self, learnt: frozenset[Label]) -> "Case":
        """For networks that learn only these structures. All others are known to be background."""
        labelled = self.labelled | (frozenset(Label) - {Label.BACKGROUND} - learnt)
        labels = [LabelMap(np.where(one.cavity, Label.CAVITY.value, one.values)) for one in self.labels]
        kept = self.labels if Label.TRABECULAE in learnt else labels
        return replace(self, labels=tuple(one.only(learnt) for one in kept), labelled=labelled)


def phantom_cases(count: int, seed: int) -> list[Case]:
    """Their seeds start at a million, clear of those that the demo and the tests use."""
    cases = []
    for index in range(count):
        stack, labels = Heart.random(1_000_000 + 1000 * seed + index).render(right_ventricle=True)
        stack = replace(stack, phases={Phase.ED: 0, Phase.ES: 1})
        name = f"phantom {index}"
        cases.append(Case(name, name, None, stack, (labels[0], labels[1]), synthetic=True, labelled=ALL_LABELS))
    return cases
