"""Read slices that are stored as PNG, JPEG or TIFF. They carry no spacing."""

import warnings
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from cardiqc_ray.archive.mask_detection import is_mask
from cardiqc_ray.core.errors import BadInput, ReferenceMask
from cardiqc_ray.core.limits import MAX_SIDE_PIXELS, check_size, check_unpacked
from cardiqc_ray.core.manifest import Source
from cardiqc_ray.core.types import Array, Grid, Stack
from cardiqc_ray.storage.store import Store

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_FORMATS = ("PNG", "JPEG", "TIFF")
_CORRUPT = "corrupt: the picture is cut short, or isn't PNG, JPEG or TIFF"


def count_pages(store: Store, source: Source) -> int:
    """Count a picture's pages from its header alone, and check that it is within the size limits."""
    check_unpacked(store.size(source))
    with store.open(source) as stream, warnings.catch_warnings(action="ignore"):
        try:
            picture = Image.open(stream, formats=_FORMATS)
            pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
            for page in range(pages):
                picture.seek(page)
                check_size(1, pages, picture.height, picture.width)
        except Image.DecompressionBombError:
            raise BadInput(f"too large: the limit is {MAX_SIDE_PIXELS:,} pixels a side") from None
        except (OSError, SyntaxError, ValueError, TypeError, EOFError):
            raise BadInput(_CORRUPT) from None
    return pages


def read_pages(store: Store, source: Source) -> list[Array]:
    """Read each page's grey levels at their full depth. OpenCV decodes, since Pillow cuts 16-bit colour to 8 bits."""
    pages = count_pages(store, source)
    with store.open(source) as stream:
        content = np.frombuffer(stream.read(), np.uint8)
    decoded, images = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(0, pages))
    if not decoded or len(images) != pages:
        raise BadInput(_CORRUPT)
    return [image if image.ndim == 2 else image[..., :3].mean(-1, dtype=np.float32) for image in images]


def read_label_pages(store: Store, source: Source) -> list[Array]:
    """Read each page of a mask: its grey levels, or the indices into its palette of colours."""
    pages, masks = count_pages(store, source), []
    with store.open(source) as stream:
        try:
            picture = Image.open(stream, formats=_FORMATS)
            for page in range(pages):
                picture.seek(page)
                values = np.asarray(picture.convert("L") if picture.mode in ("1", "LA") else picture)
                if values.ndim > 2 and np.ptp(values[..., :3], axis=-1).any():
                    raise BadInput("it is in colour: save it with grey levels or a palette, one value a structure")
                masks.append(values if values.ndim == 2 else values[..., 0])
        except (OSError, SyntaxError, ValueError, EOFError):
            raise BadInput(_CORRUPT) from None
    return masks


def read_pictures(store: Store, sources: Sequence[Source]) -> tuple[Stack, tuple[int, ...]]:
    """Read pictures as one stack. Also return the indices of the `sources` that turned out to be masks."""
    slices: list[Array] = []
    masks, blanks = [], 0
    for index, source in enumerate(sources):
        try:
            pages = read_pages(store, source)
        except BadInput as error:
            raise BadInput(f"picture {index + 1} of {len(sources)}: {error}", error.cause) from None
        if len({page.shape for page in (*slices[:1], *pages)}) > 1:
            raise BadInput("the pictures differ in size: keep one stack to a folder")
        if is_mask(np.stack(pages), source.name):
            masks.append(index)
        else:
            slices += pages
            blanks += sum(page.min() == page.max() for page in pages)
            check_size(1, len(slices), *slices[0].shape)
    if masks and blanks == len(slices):
        raise ReferenceMask
    if masks and blanks:
        raise BadInput("a blank picture lies among both images and masks, and could be either: move the masks away")
    return Stack(np.stack(slices)[None], Grid(), (0,)), tuple(masks)
