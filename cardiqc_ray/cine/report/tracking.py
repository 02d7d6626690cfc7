"""The playing cine of a stack's page: a few slices through the beat, with the points that were tracked on them."""

import base64

import cv2
import numpy as np

from cardiqc_ray.core.types import Animation, Array
from cardiqc_ray.methods.strain import TrackedWall

_TILE_PIXELS = 80
# Points are stored as whole numbers, of which this many span a tile.
_VIEW_UNITS = 320
_EVERY_NTH_RAY = 6
_JPEG_QUALITY = 75
# The slices that are shown lie at these depths between the first tracked one and the last: basal, mid and apical.
_DEPTHS = (1 / 6, 1 / 2, 5 / 6)


def animate(pixels: Array, wall: TrackedWall) -> Animation:
    """Make the pictures and points of a cine (frame, slice, row, column)."""
    places = sorted({int(depth * len(wall.slices)) for depth in _DEPTHS})
    columns = [
        wall.squares[place].cut(pixels[:, wall.slices[place]], _TILE_PIXELS).reshape(-1, _TILE_PIXELS)
        for place in places
    ]
    sheet = cv2.imencode(".jpg", np.hstack(columns), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
    points = [
        wall.squares[place].to_pixels(wall.points[:, place, :, ::_EVERY_NTH_RAY], _VIEW_UNITS) + 0.5 for place in places
    ]
    return Animation(
        sheet=f"data:image/jpeg;base64,{base64.b64encode(sheet).decode()}",
        tile=_TILE_PIXELS,
        view=_VIEW_UNITS,
        slices=[wall.slices[place] for place in places],
        points=np.rint(np.stack(points, 1)).astype(int).reshape(len(pixels), len(places), 3, -1).tolist(),
    )
