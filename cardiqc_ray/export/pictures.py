"""Slices as PNG files: with a mask each, or with boxes for YOLO. A case's pixels must lie in 0..1."""

from collections.abc import Iterator

import cv2
import numpy as np
import yaml

from cardiqc_ray.core.labels import Label
from cardiqc_ray.core.types import Array
from cardiqc_ray.export.cases import ExportCase, File, Structure


def png_files(case: ExportCase, split: str) -> Iterator[File]:
    for k in np.flatnonzero(case.usable).tolist():
        mask = cv2.resize(case.values[k], _square_size(case), interpolation=cv2.INTER_NEAREST_EXACT)
        yield _picture(case, split, k)
        yield f"masks/{_stem(case, split, k)}.png", _png(mask)


def yolo_files(case: ExportCase, split: str, structures: list[Structure]) -> Iterator[File]:
    """Yield each usable slice with its boxes. A slice with no ventricle gets an empty file, which means background."""
    classes = _classes(structures).values()
    for k in np.flatnonzero(case.usable).tolist():
        boxes = (_box(number, np.isin(case.values[k], values)) for number, values in enumerate(classes))
        yield _picture(case, split, k)
        yield f"labels/{_stem(case, split, k)}.txt", "".join(boxes).encode()


def yolo_description(structures: list[Structure], has_validation: bool) -> File:
    """Make data.yaml. It has no `path`, so Ultralytics looks beside it, wherever the folder is moved."""
    folders = {"train": "images/train", "val": "images/val" if has_validation else None}
    names = dict(enumerate(_classes(structures)))
    return "data.yaml", yaml.safe_dump(folders | {"names": names}, sort_keys=False).encode()


def image_name(case: ExportCase, split: str, index: int) -> str:
    return f"images/{_stem(case, split, index)}.png"


def _stem(case: ExportCase, split: str, index: int) -> str:
    return f"{split}/{case.name}_{index:03}"


def _square_size(case: ExportCase) -> tuple[int, int]:
    """Return the width and height that give square pixels. The side with the finer pixels keeps its size."""
    rows, columns = case.pixels.shape[1:]
    return round(columns / min(case.grid.aspect, 1)), round(rows * max(case.grid.aspect, 1))


def _classes(structures: list[Structure]) -> dict[str, list[int]]:
    """Map each YOLO class to the mask values that its box encloses."""

    def values_of(*meanings: Label) -> list[int]:
        return [structure.value for structure in structures if structure.meaning in meanings]

    wall, cavity = values_of(Label.COMPACT), values_of(Label.CAVITY, Label.TRABECULAE)
    classes = {
        # Without myocardium, nothing says how far the left ventricle reaches.
        "left_ventricle": wall + cavity if wall else [],
        "cavity": cavity,
        "right_ventricle": values_of(Label.RIGHT_VENTRICLE),
    }
    for structure in structures:
        if structure.box_class:
            classes.setdefault(structure.box_class, []).append(structure.value)
    return {name: values for name, values in classes.items() if values}


def _box(number: int, region: Array) -> str:
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    shares = np.array([left + width / 2, top + height / 2, width, height]) / np.tile(region.shape[::-1], 2)
    return f"{number} {' '.join(f'{share:.6f}' for share in shares)}\n" if width else ""


def _picture(case: ExportCase, split: str, index: int) -> File:
    image = cv2.resize(case.pixels[index], _square_size(case))
    return image_name(case, split, index), _png(cv2.convertScaleAbs(image, alpha=255))


def _png(image: Array) -> bytes:
    return cv2.imencode(".png", image)[1].tobytes()
