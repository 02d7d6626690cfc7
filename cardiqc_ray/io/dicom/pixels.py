"""Decoding an assembled DICOM stack."""

from collections import defaultdict

import cv2
import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.manifest import Place, Source, StackRef
from cardiqc_ray.core.types import Array, Grid, Stack
from cardiqc_ray.io.dicom.header import UNREADABLE
from cardiqc_ray.io.dicom.tags import quietly
from cardiqc_ray.io.store import Store


def decode(store: Store, source: Source) -> Array:
    """A file's stored values (frame, row, column)."""
    with store.open(source) as stream, quietly():
        try:
            dataset = pydicom.dcmread(stream, force=True)
            if "TransferSyntaxUID" not in dataset.file_meta:
                implicit, _ = dataset.original_encoding
                dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
            return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        except (*UNREADABLE, RuntimeError, StopIteration):
            raise BadInput("corrupt: a file's pixels can't be decoded") from None


def read_dicom(store: Store, ref: StackRef) -> Stack:
    wanted = defaultdict[int, list[tuple[int, int, Place]]](list)
    for frame, places in enumerate(ref.layout):
        for index, place in enumerate(places):
            wanted[place.source].append((frame, index, place))
    pixels = None
    for source, uses in wanted.items():
        stored = decode(store, ref.sources[source])
        if pixels is None:
            pixels = np.empty((len(ref.layout), len(ref.layout[0]), *stored.shape[1:]), np.float32)
        for frame, index, place in uses:
            image = (stored[place.frame] * place.slope + place.intercept).astype(np.float32)
            if place.across or place.down:
                move = np.array([[1, 0, place.across], [0, 1, place.down]])
                image = cv2.warpAffine(image, move, image.shape[::-1], borderValue=float(image.min()))
            pixels[frame, index] = image
    assert pixels is not None
    return Stack(pixels, ref.grid or Grid(), tuple(range(len(pixels))))
