"""Find DICOM SEG files, and lay each segmentation over the stack that it was drawn on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch

import cv2
import numpy as np

from cardiqc_ray.archive.assembly import assemble_manifest
from cardiqc_ray.archive.dicom.header import DicomImage
from cardiqc_ray.archive.dicom.selection import cine_stacks
from cardiqc_ray.archive.inventory import examined_catalog
from cardiqc_ray.archive.survey import is_nifti, is_picture
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.manifest import Place, Source, StackRef
from cardiqc_ray.core.types import Array
from cardiqc_ray.labelled.label_maps import LabelMapping
from cardiqc_ray.labelled.layouts import DataCheck, LabelledExam, Pair, Volume, visible_files
from cardiqc_ray.labelled.seg_file import SegFile, SegFrame, Segment, is_seg, read_seg, to_patient
from cardiqc_ray.storage.store import Store
from cardiqc_ray.storage.walk import natural_sort_key

SEG = "DICOM SEG"
# Segments may overlap, as where the outer contour is filled. A later one lies on top.
_PAINTING_ORDER = (Label.RIGHT_VENTRICLE, Label.COMPACT, Label.CAVITY, Label.TRABECULAE)
_PARALLEL_COSINE = 0.99


@dataclass(frozen=True)
class SegVolume(Volume):
    """One frame of a stack, with the segments that are drawn on it.

    `stack` has only the images of that frame: those at `places`, out of the stack's `slices`. `regions` has each
    segment's pixels (slice, row, column) on them.
    """

    stack: StackRef
    places: tuple[int, ...]
    slices: int
    segments: dict[int, Segment]
    regions: dict[int, Array]

    def labels(self, mapping: LabelMapping) -> tuple[LabelMap, Array]:
        """Paint the segments, whose numbers `mapping` translates. Also return which slices are labelled throughout."""
        assert self.stack.shape
        values, labelled = np.zeros((len(self.places), *self.stack.shape), np.uint8), np.ones(len(self.places), bool)
        meanings = {}
        for number, region in self.regions.items():
            if self.segments[number].withheld:
                labelled &= ~region.any((1, 2))
            else:
                meanings[number] = _meaning(number, self.segments[number], mapping)
        for label in _PAINTING_ORDER:
            for number in (number for number, meaning in meanings.items() if meaning == label):
                values[self.regions[number]] = label
        return LabelMap(values), labelled


def _meaning(number: int, segment: Segment, mapping: LabelMapping) -> Label:
    meaning, named = mapping.meanings.get(number), f'segment {number}, "{segment.name}"'
    if meaning is None:
        raise BadInput(f'the label map "{mapping.name}" doesn\'t define {named}. Pass --labels with a map that does')
    contradicts = meaning != Label.BACKGROUND and segment.meaning not in (None, meaning)
    if contradicts or (meaning == Label.TRABECULAE and "derived" in segment.name):
        raise BadInput(
            f'the label map "{mapping.name}" takes {named}, for {meaning.name.lower()}, and the file says otherwise. '
            "Give --labels a map by segment number, such as an export's labels.yaml"
        )
    return meaning


@dataclass(frozen=True)
class _PlacedImage:
    """An image, and where it is in which stack."""

    stack: int
    frame: int
    slice: int
    place: Place
    image: DicomImage


def find_seg_exams(store: Store, findings: DataCheck, pattern: str = "*") -> list[LabelledExam]:
    """Return an exam for each stack that has a SEG file whose path fits the pattern."""
    segs = []
    for source in visible_files(store, DataCheck()):
        if _may_be_dicom(source) and fnmatch(source.path, pattern):
            with findings.about(source.path):
                segs += [source] if is_seg(store, source) else []
    if not segs:
        return []
    archive = _Archive(store)
    volumes, exported = defaultdict[int, dict[int, SegVolume]](dict), set[int]()
    for source in sorted(segs, key=lambda file: natural_sort_key(file.path)):
        with findings.about(source.path):
            seg = read_seg(store, source)
            for stack, frame, volume in archive.volumes(seg, source):
                if (first := volumes[stack].setdefault(frame, volume)) is not volume:
                    raise BadInput(f"{first.name} is drawn on the same images. Keep one, with all the segments")
                exported |= {stack} if seg.exported else set()
    exams = []
    for stack, frames in volumes.items():
        name, ref = frames[min(frames)].name, frames[min(frames)].stack
        exam = LabelledExam(name, ref.subject, SEG, tuple(frames.values()), patient_id=ref.patient_id)
        exams.append(replace(exam, exported=stack in exported))
    return exams


def _may_be_dicom(source: Source) -> bool:
    return not (is_nifti(source) or is_picture(source))


class _Archive:
    """The DICOM stacks under DATA, as `curate` puts them together, with their images by UID."""

    def __init__(self, store: Store) -> None:
        with examined_catalog(store.root, _may_be_dicom) as catalog:
            self._manifest, images = assemble_manifest(catalog, store.root, cine_stacks), catalog.all_images()
        by_place = {(image.source, image.frame): image for image in images}
        self._sources = {image.uid: image.source for image in images}
        self._stacks = [ref for ref in self._manifest.stacks if ref.format == "dicom" and not ref.refusal]
        self._placed_by_uid = defaultdict[str, list[_PlacedImage]](list)
        for number, ref in enumerate(self._stacks):
            for frame, places in enumerate(ref.layout):
                for k, place in enumerate(places):
                    if place:
                        image = by_place[ref.sources[place.source], place.frame]
                        self._placed_by_uid[image.uid].append(_PlacedImage(number, frame, k, place, image))

    def volumes(self, seg: SegFile, source: Source) -> Iterator[tuple[int, int, SegVolume]]:
        """Yield the volumes that a SEG file labels, each after the numbers of its stack and its frame."""
        if not seg.frames:
            raise BadInput("nothing is drawn in it")
        by_stack = defaultdict[int, list[tuple[_PlacedImage, SegFrame]]](list)
        for seg_frame in seg.frames:
            placed = self._image_of(seg_frame)
            by_stack[placed.stack].append((placed, seg_frame))
        for stack, drawn in by_stack.items():
            images = {(placed.slice, placed.frame) for placed, _ in drawn}
            frames = Counter(frame for _, frame in sorted(images))
            # One phase may be drawn on a different frame in each slice, since their heart rates differ.
            one_phase = len(dict(images)) == len(images)
            for frame in [max(frames, key=frames.__getitem__)] if one_phase else sorted(frames):
                in_frame = [pair for pair in drawn if one_phase or pair[0].frame == frame]
                name = source.path if one_phase else f"{source.path}, frame {frame + 1}"
                yield stack, frame, _volume(name, source, seg, self._stacks[stack], frame, in_frame)

    def _image_of(self, frame: SegFrame) -> _PlacedImage:
        named = [
            placed
            for uid, number in dict.fromkeys(frame.images)
            for placed in self._placed_by_uid.get(uid, ())
            if number in (None, placed.place.frame)
        ]
        if not named:
            raise BadInput(self._why_unknown(frame))
        fitting = [placed for placed in named if self._lies_on(frame, placed)]
        if not fitting:
            raise BadInput("one of its frames lies on none of the slices that it names")
        if len({(placed.stack, placed.frame, placed.slice) for placed in fitting}) > 1:
            raise BadInput(
                "it doesn't say which frame of the cine it is drawn on. Save it with that frame's images only"
            )
        return fitting[0]

    def _why_unknown(self, frame: SegFrame) -> str:
        if not frame.images:
            return "it names no images. Save it again with references to those that it is drawn on"
        source = next((self._sources[uid] for uid, _ in frame.images if uid in self._sources), None)
        if not source:
            return "the DICOM images that it is drawn on aren't there. Put them in the same folder, or one beside it"
        refused = (ref.refusal for ref in self._manifest.stacks if source in ref.sources)
        failure = self._manifest.left_out.get(source) or next(refused, None)
        return "its images are in no short-axis stack that can be used" + (f": {failure.reason}" if failure else "")

    def _lies_on(self, frame: SegFrame, placed: _PlacedImage) -> bool:
        plane, grid = placed.image.plane, self._stacks[placed.stack].grid
        assert plane
        if not frame.plane:
            return frame.values.shape == plane.shape
        to_seg = np.linalg.solve(to_patient(frame.plane), to_patient(plane))
        height = (to_seg @ (plane.shape[1] / 2, plane.shape[0] / 2, 0, 1))[2]
        apart = grid.spacing.slice if grid and grid.spacing else np.inf
        return bool(abs(to_seg[2, 2]) > _PARALLEL_COSINE and abs(height) < apart / 2)


def _volume(
    name: str, source: Source, seg: SegFile, ref: StackRef, frame: int, drawn: Sequence[tuple[_PlacedImage, SegFrame]]
) -> SegVolume:
    assert ref.shape
    shown = dict(enumerate(ref.layout[frame])) | {placed.slice: placed.place for placed, _ in drawn}
    places = {k: place for k, place in shown.items() if place}
    shape, regions = (len(places), *ref.shape), dict[int, Array]()
    for placed, seg_frame in drawn:
        values = _on_stack(seg_frame, placed, ref.shape)
        for number in np.unique(values[values > 0]).tolist():
            if number not in seg.segments:
                raise BadInput(f"it doesn't describe its segment {number}")
            regions.setdefault(number, np.zeros(shape, bool))[list(places).index(placed.slice)] |= values == number
    pair, stack = Pair(ref.sources[drawn[0][0].place.source], source), replace(ref, layout=(tuple(places.values()),))
    return SegVolume(name, (pair,), None, frame, stack, tuple(places), len(shown), seg.segments, regions)


def _on_stack(frame: SegFrame, placed: _PlacedImage, shape: tuple[int, int]) -> Array:
    """Resample a SEG's frame onto the stack's grid. A SEG may be cropped, flipped or finer than its images."""
    plane, to_seg, to_stack = placed.image.plane, np.eye(3), np.eye(3)
    assert plane
    if frame.plane:
        to_seg = np.linalg.solve(to_patient(frame.plane), to_patient(plane))[np.ix_([0, 1, 3], [0, 1, 3])]
        # Viewers pile the slices straight, so a frame in an image's format is drawn on it pixel for pixel.
        if frame.plane.shape == plane.shape and np.allclose(to_seg[:2, :2], np.eye(2), atol=0.01):
            to_seg = np.eye(3)
    if placed.place.move:
        to_stack[:2] = np.reshape(placed.place.move, (2, 3))
    matrix = (to_seg @ np.linalg.inv(to_stack))[:2]
    return cv2.warpAffine(frame.values, matrix, shape[::-1], flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
