"""The page of sliders for the enhancement, and the requests that it makes."""

import base64
from collections.abc import Callable
from typing import NamedTuple

import cv2

from cardiqc_ray.cine.report.layout import METRICS, render
from cardiqc_ray.cine.report.slider_samples import Sample, SliderSamples
from cardiqc_ray.core.config import Enhancement
from cardiqc_ray.core.types import Array, Json
from cardiqc_ray.methods import image_metrics
from cardiqc_ray.report.pages import SERVED
from cardiqc_ray.report.server import Reply, Request, Routes
from cardiqc_ray.report.wording import for_scripts

# This much of each side is cut off, since text that a scanner burnt into an image lies in its margins.
_MARGIN_SHARE = 0.15
_PUBLISHED_SETTINGS = Enhancement(
    size=800, clip_percentile=100, bilateral_diameter=7, sigma_colour=75, sigma_space=75, clahe_clip=1, clahe_tiles=2
)


class _Slider(NamedTuple):
    title: str
    hint: str
    low: float
    high: float
    step: float


_SLIDERS = {
    "size": _Slider("Size", "Pixels along the longer side", 96, 1024, 16),
    "clip_percentile": _Slider("Clip percentile", "100 is plain min–max", 90, 100, 0.1),
    "bilateral_diameter": _Slider("Bilateral diameter", "How far smoothing reaches, in pixels", 3, 15, 2),
    "sigma_colour": _Slider("Bilateral sigma, colour", "Higher also smooths across edges", 1, 150, 1),
    "sigma_space": _Slider("Bilateral sigma, space", "Matters only below the diameter", 1, 150, 1),
    "clahe_clip": _Slider("CLAHE clip limit", "Higher gives more contrast, and more noise", 0.1, 8, 0.1),
    "clahe_tiles": _Slider("CLAHE tiles", "Along each side; more is more local", 1, 16, 1),
}


def slider_routes(samples: SliderSamples, start: Enhancement, save: Callable[[Enhancement], None], name: str) -> Routes:
    """Make the routes of the page, whose sliders begin at `start`. `name` is that of the file which `save` writes."""
    presets = {"start": start.model_dump(), "published": _PUBLISHED_SETTINGS.model_dump(include={*_SLIDERS, "filters"})}
    last_saved: Json | None = None

    def page(_: Request) -> Reply:
        data = {"metrics": for_scripts(METRICS), "presets": presets, "saved": last_saved, "name": name}
        counts = {"slices": len(samples), "patients": samples.patients}
        return Reply(render("sliders.html", SERVED, data=data, sliders=_SLIDERS, **counts))

    def save_config(request: Request) -> Reply:
        nonlocal last_saved
        save(settings := request.parse_body(Enhancement))
        last_saved = settings.model_dump()
        return Reply.json({})

    def slices(request: Request) -> Reply:
        return Reply.json([_sample_as_json(sample) for sample in samples.enhanced(request.parse_query(Enhancement))])

    return {"GET /": page, "GET /slices": slices, "POST /config": save_config}


def _sample_as_json(sample: Sample) -> Json:
    return {"patient": sample.patient, "slice_index": sample.slice_index} | {
        when: {name: metric(image) for name, metric in image_metrics.METRICS.items()}
        | {"image": _middle_as_png(sample.orientation.undo(image))}
        for when, image in (("before", sample.before), ("after", sample.after))
    }


def _middle_as_png(image: Array) -> str:
    """Encode an image without its margins. PNG is lossless, so no artefact is mistaken for the filter's work."""
    rows, columns = (slice(int(_MARGIN_SHARE * side), side - int(_MARGIN_SHARE * side)) for side in image.shape)
    return "data:image/png;base64," + base64.b64encode(cv2.imencode(".png", image[rows, columns])[1].tobytes()).decode()
