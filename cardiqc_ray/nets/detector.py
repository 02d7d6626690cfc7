"""Finds boxes with Ultralytics' YOLO11.

A detector has two classes: the left ventricle and its cavity, or else a valid cavity and a ring's opening.

Only its network and its loss are used. Its trainer and predictor download files, report analytics
and store pickles, and the predictor pads by batch, so a slice's confidence would depend on its neighbours.
"""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cardiqc_ray.core.config import DetectorConfig, Yolo
from cardiqc_ray.core.types import Array, Box, Detection
from cardiqc_ray.methods.enhancement import resize, working_shape
from cardiqc_ray.methods.shapes import box_iou
from cardiqc_ray.nets.batches import Batches
from cardiqc_ray.nets.runtime import Runtime

_LEAST_CONFIDENCE = 0.02
# Depth, width and most channels, as Ultralytics gives its own scales.
_TINY_SCALE = [0.5, 0.125, 1024]


@functools.cache
def _ultralytics() -> ModuleType:
    """Import Ultralytics so that it stays off the network, out of the user's home, and off our threads."""
    threads, open_picture, environment = torch.get_num_threads(), Image.open, dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="cardiqc-yolo-") as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
        import ultralytics.cfg
        import ultralytics.nn.tasks

    for name in os.environ.keys() - environment.keys():  # It has read them, and they would reach the user's programs.
        del os.environ[name]
    os.environ.update(environment)
    torch.set_num_threads(threads)
    Image.open = open_picture  # Ultralytics' version looks for a plug-in whenever a picture is corrupt.
    return ultralytics


def build_detector(config: Yolo) -> nn.Module:
    ultralytics = _ultralytics()
    # By its full path: a bare name is looked for in the working folder first.
    layout = ultralytics.utils.YAML.load(ultralytics.utils.ROOT / "cfg/models/11/yolo11.yaml")
    layout |= {"scales": layout["scales"] | {"t": _TINY_SCALE}, "scale": config.scale, "nc": 2}
    network = ultralytics.nn.tasks.DetectionModel(layout, ch=1, verbose=False)
    network.args = ultralytics.cfg.get_cfg()
    _keep_in_fp32(network.model[-1])
    return network


def _keep_in_fp32(head: Any) -> None:
    """Keep the head out of half precision. bf16 has 8 bits for a coordinate: too few to decode or learn a box."""
    forward = head.forward

    def in_fp32(features: list[Tensor]) -> Any:
        with torch.autocast(features[0].device.type, enabled=False):
            return forward([level.float() for level in features])

    head.forward = in_fp32


def detection_loss(network: Any) -> Callable[[Any, Tensor], Tensor]:
    """Return YOLO's loss. A target is a row of (image, class, x, y, width, height), in shares of the image."""
    criterion = network.init_criterion()

    def loss(output: Any, targets: Tensor) -> Tensor:
        output = output if network.training else output[1]
        terms, _ = criterion(output, {"batch_idx": targets[:, 0], "cls": targets[:, 1], "bboxes": targets[:, 2:]})
        return terms.sum() / len(output["scores"])

    return loss


class Detector:
    """A trained detector, which takes 8-bit images of any shapes."""

    def __init__(self, network: Any, size: int, runtime: Runtime) -> None:
        network = runtime.for_inference(network.eval().fuse(verbose=False))
        self._size, self._forward = size, Batches(lambda images: network(images / 255)[:1], runtime)

    def candidates(self, images: Sequence[Array] | Array, config: DetectorConfig) -> list[list[Detection]]:
        """Return a few ventricles for each image, apart from one another and most confident first."""
        return [_candidates(anchors, config) for anchors in self._anchors(images)]

    def best_of_each(self, images: Sequence[Array] | Array) -> list[tuple[Box | None, Box | None]]:
        """Return each image's most confident box of the first class, and of the second."""
        return [(_best(anchors, 0), _best(anchors, 1)) for anchors in self._anchors(images)]

    def _anchors(self, images: Sequence[Array] | Array) -> Iterator[Array]:
        """Yield each image's rows of (x, y, width, height, confidence in the first class, and in the second)."""
        padded, placings = np.zeros((len(images), self._size, self._size), np.uint8), []
        for image, square in zip(images, padded, strict=True):
            rows, columns = working_shape(image.shape, 1, self._size)
            top, left = (self._size - rows) // 2, (self._size - columns) // 2
            square[top : top + rows, left : left + columns] = resize(image, (rows, columns))
            placings.append(((left, top, 0, 0), (image.shape[1] / columns, image.shape[0] / rows) * 2))
        for output, (corner, scale) in zip(self._forward(padded)[0], placings, strict=True):
            anchors = output.T[output[4:].max(0) >= _LEAST_CONFIDENCE].astype(float)
            anchors[:, :4] = (anchors[:, :4] - corner) * scale
            yield anchors


def _best(anchors: Array, kind: int) -> Box | None:
    if not len(anchors) or anchors[:, 4 + kind].max() < _LEAST_CONFIDENCE:
        return None
    return Box(*anchors[anchors[:, 4 + kind].argmax(), [0, 1, 2, 3, 4 + kind]].tolist())


def _candidates(anchors: Array, config: DetectorConfig) -> list[Detection]:
    """Choose the ventricles. Each suppresses the boxes whose centre it holds, or that overlap it by over `nms_iou`."""
    remaining = anchors
    found: list[Detection] = []
    while len(found) < config.max_detections and (ventricle := _best(remaining, 0)):
        inside = (np.abs(anchors[:, :2] - (ventricle.x, ventricle.y)) <= ventricle.side / 2).all(1)
        found.append(Detection(ventricle, _best(anchors[inside], 1)))
        if config.nms_iou is None:
            anchors = remaining = anchors[~inside]
        else:
            overlaps = np.array([box_iou(ventricle, Box(*row)) for row in remaining[:, :4].tolist()])
            remaining = remaining[(overlaps <= config.nms_iou) & (remaining[:, 4] < ventricle.confidence)]
    return found
