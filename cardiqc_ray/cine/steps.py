"""The cine's last steps: a verdict on each slice, and the stack's measures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from cardiqc_ray.cine.cycle import measure_cycle, segment_frames
from cardiqc_ray.cine.flags import interval_flags, stack_flags
from cardiqc_ray.cine.gates.storage import load_gates
from cardiqc_ray.cine.measures import LVNC_TV_PERCENT, count_voxels, fullest, measure
from cardiqc_ray.cine.predictor import CinePredictor
from cardiqc_ray.cine.prepare import CineJob, Prepared
from cardiqc_ray.cine.regional import measure_regions
from cardiqc_ray.cine.report.preview import preview
from cardiqc_ray.cine.types import Prediction, Verdict
from cardiqc_ray.core.config import Config
from cardiqc_ray.core.errors import NotOurs
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.pipeline import Analysis
from cardiqc_ray.core.types import Phase, Row
from cardiqc_ray.methods.contrast import is_unlike_cine
from cardiqc_ray.run.folder import ALL_FRAMES
from cardiqc_ray.run.masks import mask_files


class CineModels(CinePredictor):
    """The context of the steps on models: a bundle's networks, and its gates."""

    def __init__(self, job: CineJob, gpu: bool, threads: int) -> None:
        bundle, choices = job.bundle, job.choices
        with_published = choices.gate != "risk" or not choices.segment_rejected
        self.gates, self.gate = load_gates(bundle, choices.max_risk, with_published), choices.gate
        self.all_frames = choices.all_frames
        self.ef_interval = bundle.index.gate.ef_interval
        self.has_expert_trabeculae = bundle.index.trabeculae == "labelled"
        screen = None if choices.segment_rejected else self.gates.worth_segmenting
        networks = bundle.networks if choices.gate == "cleaning" else replace(bundle.networks, cleaner=None)
        config = Config(curate=choices, resources=job.resources)
        super().__init__(bundle.index.recipe, networks, config, gpu, threads, screen)


class JudgedStack(NamedTuple):
    prepared: Prepared
    prediction: Prediction
    verdicts: dict[Phase, list[Verdict]]
    cycle: LabelMap | None = None


def judge(models: CineModels, segmented: tuple[Prepared, Prediction]) -> JudgedStack:
    """Keep or reject each slice, by the gate that the config chose. The default one is in gates/risk.py."""
    stack, prediction = segmented
    if not prediction.has_heart:
        raise NotOurs("no left ventricle in short axis was found")
    verdicts = {phase: models.gates.judge(mask.features, models.gate) for phase, mask in prediction.phases.items()}
    return JudgedStack(stack, prediction, verdicts)


def segment_all_frames(models: CineModels, judged: JudgedStack) -> JudgedStack:
    """With `all_frames`. ED and ES stay as they are, so the stack's measures are the same without."""
    return (
        judged._replace(cycle=segment_frames(models, judged.prepared, judged.prediction))
        if models.all_frames
        else judged
    )


def measure_stack(models: CineModels, judged: JudgedStack) -> Analysis:
    """The stack's rows and files.

    Volumes, EF, mass and TV% are from measures.py, the wall and the fractal dimension from regional.py,
    the curves from cycle.py, and the flags from flags.py.
    """
    stack, prediction, verdicts, cycle = judged
    phases, spacing = prediction.phases, stack.grid.spacing
    masks = {phase: seen.labels for phase, seen in phases.items()}
    measures = measure(masks, spacing)
    image = stack.source[stack.frame_numbers.index(phases[fullest(phases)].frame)]
    regions = measure_regions(masks, image, stack.grid, stack.missing_slices)
    measures |= regions.columns
    flags = stack_flags(
        masks, spacing, measures, prediction.blank_slices, prediction.cavity_curve, prediction.stray_share
    )
    if any(row["screened_out"] for seen in phases.values() for row in seen.features):
        # A sum over some of the slices would pass for a small heart.
        measures, flags = dict.fromkeys(measures), ["slices_not_segmented", *{"no_spacing"} & {*flags}]
        regions = replace(regions, segments=[])
    if {stack.frame_numbers[frame] for frame, _ in stack.missing_images} & {seen.frame for seen in phases.values()}:
        flags.append("phase_image_missing")
    if _may_be_another_sequence(stack, masks):
        flags.append("not_cine_contrast")
    tv_percent = measures["tv_percent"]
    columns: Row = measures | {
        "n_slices": stack.images.shape[1],
        "n_frames": len(stack.images),
        "slice_spacing_mm": spacing.slice if spacing else None,
        "ed_frame": phases[Phase.ED].frame if Phase.ED in phases else None,
        "es_frame": phases[Phase.ES].frame if Phase.ES in phases else None,
        "lvnc": tv_percent >= LVNC_TV_PERCENT if models.has_expert_trabeculae and tv_percent is not None else None,
        "calibrated": models.ef_interval is not None,
        "runtime": str(models.runtime),
        "flags": list(dict.fromkeys([*stack.flags, *flags])),
    }
    slices = [
        {"phase": phase, "slice_index": index, "quality": verdict.quality, "risk": verdict.risk}
        | {"model_keep": verdict.keep, "model_reason": verdict.reason}
        | count_voxels(seen.labels[index])
        | seen.features[index]
        | {"fractal_dimension": None if phase == Phase.ES else regions.fractal_dimensions[index]}
        for phase, seen in phases.items()
        for index, verdict in enumerate(verdicts[phase])
    ]
    slices = [row | right for row, right in zip(slices, models.gates.judge_right(slices), strict=True)]
    if models.ef_interval:
        columns |= models.ef_interval.around(measures["ef_percent"], slices)
    columns["flags"] += interval_flags(columns, models.recipe.gate.widest_ef)
    files, tables = (
        mask_files({phase.value: masks[phase] for phase in masks}, stack.grid),
        {"segments": regions.segments},
    )
    if cycle:
        rates, tables["curves"] = measure_cycle(stack.frame_numbers, stack.times_ms, cycle, columns)
        columns, files = columns | rates, files | mask_files({ALL_FRAMES: cycle}, stack.grid)
    return Analysis(columns, slices, files, preview(stack, prediction, cycle), tables)


def _may_be_another_sequence(stack: Prepared, masks: Mapping[Phase, LabelMap]) -> bool:
    """What has several frames is a cine. A still may be late enhancement or T2 with no header that says so."""
    if len(stack.plain) > 1:
        return False
    (labels,), size = masks.values(), stack.native_shape[::-1]
    volume = stack.on_source_grid(np.array([cv2.resize(image, size) for image in stack.plain[0]]))
    return is_unlike_cine(volume, labels.cavity, labels.myocardium)
