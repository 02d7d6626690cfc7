"""The labelled frames of a volume, with only their labelled slices."""

from dataclasses import dataclass
from typing import Any

import nibabel
import numpy as np

from cardiqc_ray.archive.pictures import read_label_pages, read_pages
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.archive.survey import is_nifti
from cardiqc_ray.archive.volumes.nifti import read_nifti
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Grid, Phase, Stack
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.labelled.layouts import ACDC, DataCheck, LabelledExam, Volume, span
from cardiqc_ray.labelled.references import check_place, check_shape, laid_over
from cardiqc_ray.labelled.seg import SegVolume
from cardiqc_ray.storage.store import Store

_BAD_SPACING = {
    "impossible_spacing": "its header's voxel size is impossible for a heart scan. Check its units",
    "conflicting_spacing": "its header gives one voxel size in pixdim and another in the sform",
}


@dataclass(frozen=True)
class Frame:
    """`files` names its masks in messages. `places` numbers the slices, and `whole` says that none was left out."""

    name: str
    files: str
    phase: Phase | None
    number: int | None
    pixels: Array
    labels: LabelMap
    grid: Grid
    places: tuple[int, ...]
    whole: bool


@dataclass(frozen=True)
class FrameReader:
    """A file that can't be used goes into `findings`, and its volume gives no frames."""

    store: Store
    mapping: LabelMapping
    findings: DataCheck

    def __call__(self, exam: LabelledExam, volume: Volume) -> list[Frame]:
        if isinstance(volume, SegVolume):
            return self._of_seg(volume)
        return (self._of_nifti if is_nifti(volume.pairs[0].image) else self._of_pictures)(exam, volume)

    def _of_seg(self, volume: SegVolume) -> list[Frame]:
        with self.findings.about(volume.name):
            labels, labelled = volume.labels(self.mapping)
            image, kept = read_stack(self.store, volume.stack)[0], self._kept(labels, labelled)
            places, whole = tuple(volume.places[k] for k in kept), len(kept) == volume.slices
            pixels, name = image.pixels[0][kept], volume.name
            return [Frame(name, name, None, volume.frame, pixels, labels[kept], image.grid, places, whole)]
        return []

    def _of_nifti(self, exam: LabelledExam, volume: Volume) -> list[Frame]:
        (pair,), image = volume.pairs, None
        assert pair.mask
        with self.findings.about(pair.image.path):
            image = _with_possible_spacing(read_nifti(self.store, pair.image))
        with self.findings.about(pair.mask.path):
            mask = _with_possible_spacing(read_nifti(self.store, pair.mask))
            if not image:
                return []
            values = laid_over(mask, image.pixels.shape, image.grid)
            if exam.layout != ACDC:  # Its origins and orientations are made up.
                check_place(mask.grid, image.grid)
            cine, frames = len(values) > 1, []
            if cine and (exam.layout == ACDC or volume.phase):
                raise BadInput("it is named as one phase, and holds several frames")
            drawn = [k for k, one in enumerate(values) if cine and np.any((one != 0) & (one != (exam.ignore or 0)))]
            for k in drawn or [0]:
                name, files = volume.name, pair.mask.path
                if cine:
                    name, files = f"{name}_frame{k + 1:02}", f"{files}, frame {k + 1}"
                labels, labelled = self._translate(values[k], exam)
                kept = self._kept(labels, labelled)
                pixels, number = image.pixels[k][kept], k if cine else volume.frame
                frames.append(
                    Frame(
                        name,
                        files,
                        volume.phase,
                        number,
                        pixels,
                        labels[kept],
                        image.grid,
                        (*kept,),
                        len(kept) == len(labels),
                    )
                )
            return frames
        return []

    def _of_pictures(self, exam: LabelledExam, volume: Volume) -> list[Frame]:
        pairs, faults = [pair for pair in volume.pairs if pair.mask], len(self.findings.faults)
        slices: list[tuple[Array, Array, bool, int]] = []
        masks = [pair.mask for pair in pairs if pair.mask]
        for pair, mask in zip(pairs, masks, strict=True):
            pages = None
            with self.findings.about(pair.image.path):
                pages = _stacked(read_pages(self.store, pair.image))
            with self.findings.about(mask.path):
                values = _stacked(read_label_pages(self.store, mask))
                if pages is not None:
                    check_shape(values.shape, pages.shape)
                    labels, labelled = self._translate(values, exam)
                    first = pair.slice if len(pages) == 1 and pair.slice is not None else len(slices)
                    slices += zip(pages, labels.values, labelled, range(first, first + len(pages)), strict=True)
        if len(self.findings.faults) > faults:
            return []
        with self.findings.about(span([pair.image for pair in pairs])):
            pixels, values, labelled, places = map(_stacked, zip(*slices, strict=True))
            if len(set(places.tolist())) < len(places):
                raise BadInput("several of these pictures have one slice number")
            if unlabelled := len(volume.pairs) - len(pairs):
                self.findings.left_aside["unlabelled slices"] += unlabelled
            kept = self._kept(LabelMap(values), labelled)
            whole = len(kept) == len(values) and not unlabelled and len(set(np.diff(places).tolist())) < 2
            # An export doesn't say whether it left out slices at the ends.
            whole &= not (exam.exported and values[[0, -1]].any())
            labels, places = LabelMap(values[kept]), places[kept]
            return [
                Frame(
                    volume.name,
                    span(masks),
                    volume.phase,
                    volume.frame,
                    pixels[kept],
                    labels,
                    Grid(),
                    (*places,),
                    whole,
                )
            ]
        return []

    def _translate(self, values: Array, exam: LabelledExam) -> tuple[LabelMap, Array]:
        """With which slices are labelled from edge to edge."""
        if self.mapping.meanings.get(exam.right_ventricle or 0) in (Label.COMPACT, Label.CAVITY, Label.TRABECULAE):
            raise BadInput(
                f"{exam.right_ventricle} is the right ventricle in this export. Pass its labels.yaml as --labels"
            )
        if exam.ignore is None:
            return self.mapping.translate(values), np.ones(len(values), bool)
        ignored = values == exam.ignore
        return self.mapping.translate(np.where(ignored, 0, values)), ~ignored.any((1, 2))

    def _kept(self, labels: LabelMap, labelled: Array) -> Array:
        """A ventricle has no gaps, so a blank slice within it is one that nobody drew."""
        drawn = np.count_nonzero(labels.values, (1, 2)) > 0
        within = np.logical_or.accumulate(drawn) & np.logical_or.accumulate(drawn[::-1])[::-1]
        kept = np.flatnonzero(labelled & (drawn | ~within))
        if len(kept) < len(labels):
            self.findings.left_aside["unlabelled slices"] += len(labels) - len(kept)
        return kept


def _stacked(slices: Any) -> Array:
    if len({np.shape(one) for one in slices}) > 1:
        raise BadInput("the pictures differ in size: keep one stack to a folder")
    return np.stack(slices)


def _with_possible_spacing(stack: Stack) -> Stack:
    """A file may state no spacing, but not a wrong one."""
    flags = [flag for flag in stack.flags if flag in _BAD_SPACING]
    sizes = nibabel.Nifti1Header(stack.grid.nifti_header, check=False)["pixdim"][1 : 3 + (stack.pixels.shape[1] > 1)]
    if flags or not (stack.grid.spacing or (np.abs(sizes) > 0).all()):
        raise BadInput(_BAD_SPACING[flags[0] if flags else "impossible_spacing"])
    return stack
