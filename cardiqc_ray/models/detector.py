"""Ultralytics' YOLO11, with two classes: the left ventricle and its cavity, or a valid cavity and a ring's opening.

Only its network and its loss are used. Its trainer and predictor download files, report analytics
and store pickles, and the predictor pads by batch, so a slice's confidence would depend on its neighbours.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cardiqc_ray.core.config import DetectorConfig, Yolo
from cardiqc_ray.core.types import Array, Box, Detection
from cardiqc_ray.methods.enhancement import resize, working_shape
from cardiqc_ray.methods.shapes import box_iou
from cardiqc_ray.models.runtime import Runtime

_MISSED_BELOW = 0.02
# Depth, width and most channels, as Ultralytics gives its own scales.
_TINY = [0.5, 0.125, 1024]


@functools.cache
def _ultralytics() -> Any:
    """Import Ultralytics so that it stays off the network, out of the user's home, and off our threads."""
    threads, open_picture = torch.get_num_threads(), Image.open
    with tempfile.TemporaryDirectory(prefix="cardiqc-yolo-") as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
        import ultralytics.cfg
        import ultralytics.nn.tasks

    torch.set_num_threads(threads)
    Image.open = open_picture  # Its own goes looking for a plug-in whenever a picture is corrupt.
    return ultralytics


def build_detector(config: Yolo) -> nn.Module:
    ultralytics = _ultralytics()
    # By its full path: a bare name is looked for in the working folder first.
    layout = ultralytics.utils.YAML.load(ultralytics.utils.ROOT / "cfg/models/11/yolo11.yaml")
    layout |= {"scales": layout["scales"] | {"t": _TINY}, "scale": config.scale, "nc": 2}
    network = ultralytics.nn.tasks.DetectionModel(layout, ch=1, verbose=False)
    network.args = ultralytics.cfg.get_cfg()
    _keep_in_fp32(network.model[-1])
    return network


def _keep_in_fp32(head: Any) -> None:
    """bf16 has 8 bits for a coordinate: too few to decode a box, or to learn one."""
    forward = head.forward

    def in_fp32(features: list[Tensor]) -> Any:
        with torch.autocast(features[0].device.type, enabled=False):
            return forward([level.float() for level in features])

    head.forward = in_fp32


def detection_loss(network: Any) -> Callable[[Any, Tensor], Tensor]:
    """YOLO's own loss. A target is a row of (image, class, x, y, width, height), in shares of the image."""
    criterion = network.init_criterion()

    def loss(output: Any, targets: Tensor) -> Tensor:
        output = output if network.training else output[1]
        terms, _ = criterion(output, {"batch_idx": targets[:, 0], "cls": targets[:, 1], "bboxes": targets[:, 2:]})
        return terms.sum() / len(output["scores"])

    return loss


class Detector:
    def __init__(self, network: Any, size: int, runtime: Runtime) -> None:
        self._network = runtime.place(network.eval().fuse(verbose=False))
        self._size, self._runtime = size, runtime

    def candidates(self, images: Array, config: DetectorConfig) -> list[list[Detection]]:
        """A few ventricles for each image, apart from one another and most confident first."""
        return [_candidates(anchors, config) for anchors in self._anchors(images)]

    def best_of_each(self, images: Array) -> list[tuple[Box | None, Box | None]]:
        """The most confident box of either class."""
        return [(_best(anchors, 0), _best(anchors, 1)) for anchors in self._anchors(images)]

    def _anchors(self, images: Array) -> Array:
        """For each image, rows of (x, y, width, height, confidence in the first class, and in the second)."""
        rows, columns = working_shape(images.shape, 1, self._size)
        top, left = (self._size - rows) // 2, (self._size - columns) // 2
        padded = np.zeros((len(images), self._size, self._size), np.uint8)
        padded[:, top : top + rows, left : left + columns] = [resize(image, (rows, columns)) for image in images]
        across, down = images.shape[2] / columns, images.shape[1] / rows

        outputs = self._forward(padded).transpose(0, 2, 1).astype(float)
        outputs[..., :4] = (outputs[..., :4] - (left, top, 0, 0)) * (across, down, across, down)
        return outputs

    @torch.inference_mode()
    def _forward(self, images: Array) -> Array:
        outputs = []
        for batch in self._runtime.images(images).split(self._runtime.batch):
            with self._runtime.autocast():
                outputs.append(self._network(batch / 255)[0])
        return torch.cat(outputs).cpu().numpy()


def _best(anchors: Array, kind: int) -> Box | None:
    if not len(anchors) or anchors[:, 4 + kind].max() < _MISSED_BELOW:
        return None
    return Box(*anchors[anchors[:, 4 + kind].argmax(), [0, 1, 2, 3, 4 + kind]].tolist())


def _candidates(anchors: Array, config: DetectorConfig) -> list[Detection]:
    """A ventricle suppresses the boxes whose centre it holds or, with `nms_iou`, those that overlap it by more."""
    anchors = rivals = anchors[anchors[:, 4:].max(1) >= _MISSED_BELOW]
    found: list[Detection] = []
    while len(found) < config.max_detections and (ventricle := _best(rivals, 0)):
        inside = (np.abs(anchors[:, :2] - (ventricle.x, ventricle.y)) <= ventricle.side / 2).all(1)
        found.append(Detection(ventricle, _best(anchors[inside], 1)))
        if config.nms_iou is None:
            anchors = rivals = anchors[~inside]
        else:
            overlaps = np.array([box_iou(ventricle, Box(*row)) for row in rivals[:, :4].tolist()])
            rivals = rivals[(overlaps <= config.nms_iou) & (rivals[:, 4] < ventricle.confidence)]
    return found
