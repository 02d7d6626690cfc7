"""Ultralytics' YOLO11, with two classes: the left ventricle and its cavity.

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

from cardiqc_ray.core.config import DetectorConfig
from cardiqc_ray.core.types import Array, Box, Detection
from cardiqc_ray.methods.enhancement import resize, working_shape
from cardiqc_ray.models.runtime import Runtime

_MISSED_BELOW = 0.02
_CANDIDATES = 3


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


def build_detector(config: DetectorConfig) -> nn.Module:
    ultralytics = _ultralytics()
    # By its full path: a bare name is looked for in the working folder first.
    layout = ultralytics.utils.YAML.load(ultralytics.utils.ROOT / "cfg/models/11/yolo11.yaml")
    network = ultralytics.nn.tasks.DetectionModel({**layout, "scale": config.scale, "nc": 2}, ch=1, verbose=False)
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
        terms, _ = criterion(output, {"batch_idx": targets[:, 0], "cls": targets[:, 1], "bboxes": targets[:, 2:]})
        return terms.sum() / len(output["scores"])

    return loss


class Detector:
    """Gives a few candidates for each slice, apart from one another and most confident first."""

    def __init__(self, network: Any, config: DetectorConfig, runtime: Runtime) -> None:
        self._network = runtime.place(network.eval().fuse(verbose=False))
        self._size, self._runtime = config.size, runtime

    def __call__(self, images: Array) -> list[list[Detection]]:
        rows, columns = working_shape(images.shape, 1, self._size)
        top, left = (self._size - rows) // 2, (self._size - columns) // 2
        padded = np.zeros((len(images), self._size, self._size), np.uint8)
        padded[:, top : top + rows, left : left + columns] = [resize(image, (rows, columns)) for image in images]
        across, down = images.shape[2] / columns, images.shape[1] / rows

        outputs = self._forward(padded).transpose(0, 2, 1).astype(float)
        outputs[..., :4] = (outputs[..., :4] - (left, top, 0, 0)) * (across, down, across, down)
        return [_candidates(anchors) for anchors in outputs]

    @torch.inference_mode()
    def _forward(self, images: Array) -> Array:
        outputs = []
        for batch in self._runtime.images(images).split(self._runtime.batch):
            with self._runtime.autocast():
                outputs.append(self._network(batch / 255)[0])
        return torch.cat(outputs).cpu().numpy()


def _candidates(anchors: Array) -> list[Detection]:
    """From rows of (x, y, width, height, confidence in a ventricle, confidence in a cavity)."""

    def best(among: Array, column: int) -> Box | None:
        if not len(among) or among[:, column].max() < _MISSED_BELOW:
            return None
        return Box(*among[among[:, column].argmax(), [0, 1, 2, 3, column]].tolist())

    found: list[Detection] = []
    while len(found) < _CANDIDATES and (ventricle := best(anchors, 4)):
        inside = (np.abs(anchors[:, :2] - (ventricle.x, ventricle.y)) <= ventricle.side / 2).all(1)
        found.append(Detection(ventricle, best(anchors[inside], 5)))
        anchors = anchors[~inside]
    return found
