"""A cine's measures from its corrected masks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cardiqc_ray.cine.cycle import measure_cycle
from cardiqc_ray.cine.flags import FROM_MASKS, interval_flags, stack_flags
from cardiqc_ray.cine.interval import EfInterval
from cardiqc_ray.cine.measures import LVNC_TV_PERCENT, count_voxels, fullest, measure
from cardiqc_ray.cine.regional import Regions, measure_regions
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.corrections import LEFT, RIGHT, Brush, CorrectedStack, Corrections, FrameMask, Measured
from cardiqc_ray.core.labels import Label, LabelMap
from cardiqc_ray.core.types import Array, Outlines, Preview, Row
from cardiqc_ray.methods.enhancement import enhance_plainly, to_bytes, window
from cardiqc_ray.methods.stack_shape import lacks_wall
from cardiqc_ray.review.corrected_preview import redrawn

_SURE: Row = {"risk": 0.0, "expected_cavity_dice": 1.0, "stray_share": 0.0, "screened_out": False}
_RATES = tuple(f"{side}peak_{what}_ml_s" for side in ("", "rv_") for what in ("ejection", "filling"))


def remeasure(stack: CorrectedStack) -> Measured:
    """All that `measure_stack` takes from the masks. The model's verdicts and their features stay as they were."""
    masks, spacing = {phase: one.labels for phase, one in stack.phases.items()}, stack.grid.spacing
    full, regions = fullest(masks), _regions(stack)
    slices: list[Row] = [
        row | {"fractal_dimension": regions.fractal_dimensions[row["slice_index"]] if phase == full else None}
        for phase, one in stack.phases.items()
        for row in _slice_rows(one)
    ]
    # Where a person has drawn, the model's doubts no longer count.
    judged = [row | _SURE if LEFT in row.get("drawn", ()) else row for row in slices]
    measures, segments = measure(masks, spacing) | regions.columns, regions.segments
    if not masks[full].count(Label.TRABECULAE):  # A mask from elsewhere that doesn't mark them.
        measures["tv_percent"] = None
    for phase in (phase for phase, labels in masks.items() if lacks_wall(labels)):
        column = "wall_ed_mm" if phase == full else "wall_es_mm"
        segments = [row | {column: None} if column in row else row for row in segments]
        measures |= dict.fromkeys(["mass_g", "tv_percent", *regions.columns] if phase == full else [])
    blank = {row["slice_index"] for row in slices if not row["rms_contrast_before"]}
    strays = max(sum(row.get("stray_share", 0) for row in judged if row["phase"] == phase) for phase in masks)
    flags = stack_flags(masks, spacing, measures, blank, None, strays)
    if any(row.get("screened_out") for row in judged):
        measures, flags, segments = dict.fromkeys(measures), ["slices_not_segmented", *{"no_spacing"} & {*flags}], []
    columns = measures | _interval(stack, measures["ef_percent"], judged)
    flags += interval_flags(columns, stack.description["config"]["gate"].get("widest_ef", 0))
    expert = stack.description["bundle"]["trabeculae"] == "labelled" and measures["tv_percent"] is not None
    columns["lvnc"] = measures["tv_percent"] >= LVNC_TV_PERCENT if expert else None
    columns["flags"] = list(dict.fromkeys([*_flags_of_the_scan(stack), *flags]))
    rates, curves = _curves(stack, columns)
    return Measured(columns | dict.fromkeys(_RATES) | rates, slices, {"segments": segments, "curves": curves})


def _slice_rows(mask: FrameMask) -> list[Row]:
    has = np.count_nonzero(mask.labels.ventricle, (1, 2)) > 0
    return [
        row
        | count_voxels(mask.labels[k])
        | {"segmented": bool(has[k]), "interior": bool(has[:k].any() and has[k + 1 :].any())}
        | {"segmented_neighbours": int(np.pad(has, 1)[[k, k + 2]].sum())}
        | ({"rv_keep": True} if RIGHT in row.get("drawn", ()) else {})
        for k, row in enumerate(mask.slices)
    ]


def _regions(stack: CorrectedStack) -> Regions:
    """Without the images, the slices that nobody redrew keep their fractal dimension."""
    masks = {phase: one.labels for phase, one in stack.phases.items()}
    full = fullest(masks)
    rows, image = stack.phases[full].slices, stack.image(full)
    filled_in = tuple(k for k, row in enumerate(rows) if row.get("interpolated"))
    if image is not None:
        return measure_regions(masks, image, stack.grid, filled_in)
    lost = [row["moved"] or LEFT in row.get("drawn", ()) for row in rows]
    known = [None if gone else row.get("fractal_dimension") for row, gone in zip(rows, lost, strict=True)]
    regions = measure_regions(masks, None, stack.grid, filled_in, known)
    if masks[full].cavity[np.array(lost)].any():
        regions.columns.update({name: None for name in regions.columns if name.startswith("fractal")})
    return regions


def _interval(stack: CorrectedStack, ef: float | None, slices: Sequence[Row]) -> Row:
    stored = stack.description["bundle"].get("ef_interval")
    interval = EfInterval(**stored).around(ef, slices) if stored else {}
    return {"ef_low": None, "ef_high": None, "calibrated": stored is not None} | interval


def _flags_of_the_scan(stack: CorrectedStack) -> list[str]:
    flags = [flag for flag in stack.columns["flags"] if flag not in FROM_MASKS]
    if source := stack.source:
        missing = {source.frame_numbers[frame] for frame, _ in source.missing_images}
        flags = [flag for flag in flags if flag != "phase_image_missing"]
        flags += ["phase_image_missing"] if missing & {one.frame for one in stack.phases.values()} else []
    return flags


def _curves(stack: CorrectedStack, columns: Row) -> tuple[Row, list[Row]]:
    """The model's frames give the curves their shape, and the corrected ED and ES their ends."""
    rows = stack.further.get("curves", [])
    if not (rows and stack.cycle):
        return {}, [row | {"lv_ml": None, "rv_ml": None} for row in rows]
    frames = {f"{phase.lower()}_frame": one.frame for phase, one in stack.phases.items()}
    times = tuple(row["time_ms"] for row in rows if row["time_ms"] is not None)
    return measure_cycle(tuple(row["frame"] for row in rows), times, stack.cycle, columns | frames)


def outlined(labels: LabelMap) -> dict[str, Array]:
    inner = {"endocardium": labels.cavity, "trabeculae": labels.region("trabeculae")}
    return {"epicardium": labels.ventricle, "right_ventricle": labels.right_ventricle} | inner


def redraw(stack: CorrectedStack, preview: Preview) -> Outlines:
    config = Enhancement.model_validate(stack.description["config"]["enhancement"])

    def pictures(volume: Array) -> list[list[Array]]:
        plain = [to_bytes(image, image.shape) for image in window(volume, config.clip_percentile)]
        return [plain, [enhance_plainly(image, config) for image in plain]]

    outlines = redrawn(stack, preview, outlined, pictures)
    if not outlines.frames:
        return outlines
    shown = {one.frame: outlines.paths[phase] for phase, one in stack.phases.items()}
    frames = [shown.get(row["frame"], own) for row, own in zip(stack.further["curves"], outlines.frames, strict=True)]
    return replace(outlines, frames=frames)


CORRECTIONS = Corrections(
    LabelMap,
    count_voxels,
    remeasure,
    redraw,
    section="curate",
    brushes={
        "cavity": Brush("Cavity", Label.CAVITY, "endocardium", spares=(Label.TRABECULAE,)),
        "wall": Brush("Myocardium", Label.COMPACT, "epicardium"),
        RIGHT: Brush("Right ventricle", Label.RIGHT_VENTRICLE, RIGHT, (Label.COMPACT, Label.CAVITY, Label.TRABECULAE)),
    },
    optional=("ef_low", "ef_high", *_RATES),
)
