"""Read what a NRRD header says of its axes: which one is time, and where the others lie, in mm.

ITK takes a time axis for one of space, or refuses it, and ignores units. So it is left only the voxels to decode.
"""

import re
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from cardiqc_ray.archive.volumes.axes import Axes, mm_per_unit
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.types import Array

# The fields that say how the voxels are stored. The format allows a name with or without its spaces.
_STORAGE_FIELDS = ("type", "dimension", "sizes", "encoding", "endian", "lineskip", "byteskip", "datafile")
_SPATIAL_KINDS = ("domain", "space", "none", "???", "")
_TO_LPS = {
    **dict.fromkeys(("right-anterior-superior", "right-anterior-superior-time", "ras", "rast"), (-1, -1, 1)),
    **dict.fromkeys(("left-anterior-superior", "left-anterior-superior-time", "las", "last"), (1, -1, 1)),
}
_MS_PER_UNIT = {"ms": 1.0, "msec": 1.0, "s": 1000.0, "sec": 1000.0}
# An entry of a field that has one for each axis: a quoted text, a vector or a word.
_ENTRY = re.compile(r'"((?:[^"\\]|\\.)*)"|(\([^)]*\)|\S+)')


@dataclass(frozen=True)
class NrrdHeader:
    """A header's `fields`, by their names without spaces, and the `storage` header that has only the voxels' format."""

    fields: dict[str, str]
    storage: bytes

    def entries(self, name: str, count: int) -> list[str]:
        """Split a field into its entries. A field that isn't there gives `count` empty ones."""
        found = [quoted or bare for quoted, bare in _ENTRY.findall(self.fields.get(name, ""))]
        if found and len(found) != count:
            raise ValueError(f"{name} doesn't have {count} entries")
        return found or [""] * count


def read_nrrd_header(stream: IO[bytes], most_bytes: int) -> NrrdHeader:
    """Read up to the empty line that ends a header, and leave the stream at the voxels."""
    fields, storage = {}, [stream.readline(most_bytes)]
    while stream.tell() < most_bytes and (line := stream.readline(most_bytes)).strip(b"\r\n"):
        name, _, text = line.decode(errors="replace").lower().partition(": ")
        fields[name := name.replace(" ", "")] = text.strip()
        storage += [line] if name in _STORAGE_FIELDS else []
    return NrrdHeader(fields, b"".join(line.rstrip(b"\r\n") + b"\n" for line in storage) + b"\n")


def axes_of(header: NrrdHeader, sizes: tuple[int, ...], is_8_bit: bool) -> Axes:
    """Tell the axes of space from the others, and place them. Raise ValueError if the header contradicts itself."""
    kinds, labels, units = (header.entries(name, len(sizes)) for name in ("kinds", "labels", "units"))
    world = _by_directions(header, len(sizes)) if "spacedirections" in header.fields else _by_spacings(header, units)
    placed = np.isfinite(world.steps.sum(1))
    in_time = {k for k, kind in enumerate(kinds) if "time" in (kind, labels[k]) or units[k] in _MS_PER_UNIT}
    spatial = [k for k, kind in enumerate(kinds) if kind in _SPATIAL_KINDS and k not in in_time]
    spatial = [k for k in spatial if placed[k] or placed[spatial].sum() < 2]
    for k in set(range(len(sizes))) - {*spatial, *in_time}:
        if kinds[k] == "complex" or "color" in kinds[k] or (is_8_bit and sizes[k] in (3, 4)):
            raise NotOurs("not a greyscale magnitude image")
    steps = np.where(placed[:, None], world.steps, np.eye(*world.steps.shape))
    coordinates = [c for c, unit in enumerate(world.units) if unit not in _MS_PER_UNIT]
    if len(coordinates) > 3 or "spacedirections" not in header.fields:
        # One coordinate may be time, and no axis of space moves along that.
        coordinates = [c for c in coordinates if steps[spatial, c].any()][:3]
    spatial = [k for k in spatial if steps[k, coordinates].any()][:3]
    if len(spatial) < 2:
        raise NotOurs("not an image: it has fewer than two axes of space")
    scale = np.array([mm_per_unit(world.units[c]) for c in coordinates])
    others = [k for k in range(len(sizes)) if k not in spatial]
    misread = (k for k in others if kinds[k] in (*_SPATIAL_KINDS, "time") and (k < 3 or placed[k] != placed.any()))
    revised = bool((scale != 1).any() or list(misread))
    scale = scale * world.to_lps[: len(scale)]
    frame_ms = world.steps[others] @ [_MS_PER_UNIT.get(unit, 0) for unit in world.units]
    return Axes.of(
        spatial,
        steps[np.ix_(spatial, coordinates)] * scale,
        world.origin[coordinates] * scale,
        revised,
        float(np.nan_to_num(frame_ms).max(initial=0)),
    )


class _World(NamedTuple):
    """Each axis's step (axis, coordinate), which is NaN if it has none, and each coordinate's origin, unit and sign."""

    steps: Array
    origin: Array
    units: list[str]
    to_lps: tuple[int, ...]


def _by_directions(header: NrrdHeader, count: int) -> _World:
    vectors = [_vector(text) for text in header.entries("spacedirections", count)]
    width = max(map(len, vectors))
    steps = np.array([np.broadcast_to(vector, width) for vector in vectors])
    origin = np.nan_to_num(np.broadcast_to(_vector(header.fields.get("spaceorigin", "none")), width))
    space = header.fields.get("space", "").replace(" ", "-")
    return _World(steps, origin, header.entries("spaceunits", width), _TO_LPS.get(space, (1, 1, 1)))


def _by_spacings(header: NrrdHeader, units: list[str]) -> _World:
    """Read the older way of placing axes, in which each is a coordinate of its own."""
    count = len(units)
    spacings, starts = (_numbers(header.entries(name, count)) for name in ("spacings", "axismins"))
    on_nodes = np.array(header.entries("centers" if "centers" in header.fields else "centerings", count)) == "node"
    origin = np.nan_to_num(starts + np.where(on_nodes, 0, spacings / 2))
    return _World(np.eye(count) * spacings[:, None], origin, units, (1, 1, 1))


def _vector(text: str) -> Array:
    return _numbers(text.strip("()").split(","))


def _numbers(texts: list[str]) -> Array:
    return np.array([np.nan if text in ("", "none") else float(text) for text in texts])
