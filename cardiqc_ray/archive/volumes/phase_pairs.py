"""Make one stack of an ED and an ES that lie in separate files or folders, such as `001_ED.nii` and `001_ES.nii`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cardiqc_ray.archive.file_names import parse_name
from cardiqc_ray.archive.volumes.nifti import NiftiHeader, is_same_place, nifti_stem
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.flags import Flag
from cardiqc_ray.core.manifest import HeaderFacts, Source, StackRef
from cardiqc_ray.core.types import Phase, Stack


def pair_phases(stacks: Sequence[StackRef], headers: Mapping[Source, NiftiHeader]) -> list[StackRef]:
    """Replace each two stacks whose names differ only in their phase with one. Volumes must share a grid."""
    exams, paired = defaultdict[tuple[str, str], list[tuple[Phase, StackRef]]](list), []
    for ref in stacks:
        # Every kind of name is parsed as a volume's, in which no number is a slice's.
        name = parse_name(f"{nifti_stem(ref.paths[0]) or ref.paths[0].removesuffix('.tif').removesuffix('.tiff')}.nii")
        if name.phase and not ref.refusal and not ref.layout and ref.facts.get("n_frames") == 1:
            exams[ref.format, name.exam].append((name.phase, ref))
        else:
            paired.append(ref)
    for (_, exam), found in exams.items():
        phases = dict(found)
        if len(found) == len(phases) == 2 and _share_grid(*(headers.get(ref.sources[0]) for ref in phases.values())):
            ed, es = phases[Phase.ED], phases[Phase.ES]
            facts = ed.facts | HeaderFacts(n_frames=2, n_slices=max(ed.facts["n_slices"], es.facts["n_slices"]))
            both = replace(ed, name=f"{ed.name}+{es.name}", paths=(*ed.paths, *es.paths, exam), facts=facts)
            paired.append(replace(both, sources=ed.sources + es.sources, ed_sources=len(ed.sources)))
        else:
            paired += [ref for _, ref in found]
    return paired


def _share_grid(header: NiftiHeader | None, other: NiftiHeader | None) -> bool:
    return not (header and other) or (header.shape == other.shape and is_same_place(header.grid, other.grid))


def join_phases(ed: Stack, es: Stack) -> Stack:
    """Join ED and ES into one stack.

    Folders often hold only the slices that show the ventricle, so the shorter phase gets blank slices at its end.
    """
    if ed.pixels.shape[2:] != es.pixels.shape[2:]:
        raise BadInput("the pictures of ED and ES differ in size")
    volumes = [ed.pixels[0], es.pixels[0]]
    count = max(map(len, volumes))
    padding = [((0, count - len(volume)), (0, 0), (0, 0)) for volume in volumes]
    pixels = np.stack([np.pad(v, pad, constant_values=v.min()) for v, pad in zip(volumes, padding, strict=True)])
    missing = tuple((frame, index) for frame, volume in enumerate(volumes) for index in range(len(volume), count))
    flags = dict.fromkeys([*ed.flags, *es.flags, *([Flag.MISSING_IMAGES] if missing else [])])
    return Stack(pixels, ed.grid, (0, 1), {Phase.ED: 0, Phase.ES: 1}, tuple(flags), missing_images=missing)
