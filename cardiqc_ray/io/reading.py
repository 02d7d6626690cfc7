"""A stack's pixels, whatever its format."""

from dataclasses import replace

from cardiqc_ray.core.errors import ReferenceMask
from cardiqc_ray.core.manifest import StackRef
from cardiqc_ray.core.types import Stack
from cardiqc_ray.io.acdc import read_patient
from cardiqc_ray.io.dicom.pixels import read_dicom
from cardiqc_ray.io.masks import is_mask
from cardiqc_ray.io.nifti import read_nifti
from cardiqc_ray.io.pictures import read_pictures
from cardiqc_ray.io.store import Store


def read_stack(store: Store, ref: StackRef) -> tuple[Stack, tuple[int, ...]]:
    """The stack, and which of its sources turned out to be masks."""
    if ref.format == "pictures":
        return read_pictures(store, ref.sources)
    if ref.format == "dicom":
        return replace(read_dicom(store, ref), flags=ref.flags), ()
    # An ACDC patient's last source is its Info.cfg.
    stack = read_patient(store, ref.sources[:-1], ref.ed_es) if ref.ed_es else read_nifti(store, ref.sources[0])
    if is_mask(stack.pixels, ref.sources[0].name):
        raise ReferenceMask
    return stack, ()
