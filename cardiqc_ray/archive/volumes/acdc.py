"""ACDC's layout: a folder for each patient, whose `Info.cfg` names the ED and ES frames, counted from 1."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cardiqc_ray.archive.dicom.tags import number
from cardiqc_ray.archive.volumes.nifti import is_same_place, nifti_stem, read_nifti
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Phase, Stack
from cardiqc_ray.storage.store import Store

INFO = "Info.cfg"


@dataclass(frozen=True)
class Info:
    """What an Info.cfg says. Frames count from 0. A height or weight that isn't given is 0."""

    ed_es: tuple[int, int]
    group: str | None
    height: float
    weight: float


def read_info(store: Store, source: Source) -> Info:
    try:
        with store.open(source) as stream:
            lines = stream.read(2**16).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise BadInput(f"{INFO} can't be read as UTF-8 text") from None
    entries = {key.strip().lower(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    frames = [entries.get(key, "") for key in ("ed", "es")]
    if not all(re.fullmatch(r"0*[1-9]\d{0,3}", frame) for frame in frames):
        raise BadInput(f'{INFO} must number both frames from 1, as in "ED: 1" and "ES: 12"')
    ed, es = (int(frame) - 1 for frame in frames)
    if ed == es:
        raise BadInput(f"{INFO} names one frame as both ED and ES")
    return Info((ed, es), entries.get("group") or None, number(entries.get("height")), number(entries.get("weight")))


def frame_of(name: str) -> int | None:
    """Return the frame, counted from 0, that a file such as `patient001_frame12.nii.gz` holds."""
    match = re.search(r"frame(\d+)$", nifti_stem(name) or "", re.IGNORECASE)
    return int(match[1]) - 1 if match else None


def is_cine(name: str) -> bool:
    return (nifti_stem(name) or "").lower().endswith("_4d")


def choose_images(info: Info, sources: Sequence[Source]) -> list[Source]:
    """Return the files of ED and ES, or else the file of the whole cine."""
    frames = [[source for source in sources if frame_of(source.name) == frame] for frame in info.ed_es]
    if any(len(found) > 1 for found in frames):
        raise BadInput(f"several files claim a frame that {INFO} names: keep one patient to a folder")
    if all(frames):
        return [found[0] for found in frames]
    cines = [source for source in sources if is_cine(source.name)]
    if len(cines) == 1:
        return cines
    raise BadInput(f"the file of the {'ES' if frames[0] else 'ED'} frame that {INFO} names is missing")


def read_patient(store: Store, images: Sequence[Source], ed_es: tuple[int, int]) -> Stack:
    """Read ED and ES from the files that `choose_images` chose."""
    stacks = [read_nifti(store, source) for source in images]
    first, last = stacks[0], stacks[-1]
    if len(stacks) == 1:
        if max(ed_es) >= len(first.pixels):
            raise BadInput(f"{INFO} names a frame beyond the cine's {len(first.pixels)}")
        pixels = first.pixels[list(ed_es)]
    elif len(first.pixels) > 1:
        raise BadInput("the ED file holds several frames")
    elif first.pixels.shape != last.pixels.shape or not is_same_place(first.grid, last.grid):
        raise BadInput("the ED and ES files differ in size, spacing or position")
    else:
        pixels = np.concatenate([first.pixels, last.pixels])
    return replace(first, pixels=pixels, frame_numbers=ed_es, phases={Phase.ED: 0, Phase.ES: 1}, times_ms=())
