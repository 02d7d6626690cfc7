"""Strain and slices out of time on the pages, for a phantom whose motion is known."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys

from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.curate import curate
from cardiqc_ray.commands.report import report
from cardiqc_ray.commands.review import review
from cardiqc_ray.core.types import shift_slices
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.phantom.motion import MovingHeart
from tests import test_pages
from tests.browser import texts, wait
from tests.support import save_nifti, table
from tests.test_pages import click, open_stack, press, stack_of
from tests.test_review_page import enter, tap

chromium, page = test_pages.chromium, test_pages.page
HEART = Heart(frames=20, slices=8, shape=(128, 144))
ES = 7
LATE_SLICE = 3
LAG_FRAMES = 6
FROZEN_SLICE = 5


@pytest.fixture
def run(tmp_path, tmp_path_factory, without_ray):
    """A copy of a run that is curated once. Its one cine has a late slice and a frozen one."""
    original = tmp_path_factory.getbasetemp() / "strain-run"
    if not (original / "run/tables").exists():
        shifts = [-LAG_FRAMES * (index == LATE_SLICE) for index in range(HEART.slices)]
        pixels = shift_slices(MovingHeart(HEART).render()[0].pixels, shifts)
        pixels[:, FROZEN_SLICE] = pixels[0, FROZEN_SLICE]
        save_nifti(original / "input/cine.nii", pixels)
        curate(original / "input", original / "run")
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return tmp_path / "run"


def emulate_motion_setting(page, value):
    page.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-reduced-motion", "value": value}]}
    )


def open_again(page):
    page.refresh()
    wait(page, "document.querySelector('.slice')")


def as_number(text):
    return float(text.replace("−", "-").strip("%"))


def mid_wall_length(page):
    """The length of the ring of points that the first tile shows."""
    script = "return document.querySelector('#tracked path.mid-wall').getAttribute('d').match(/\\d+ \\d+/g)"
    points = np.array([point.split() for point in page.execute_script(script)], float)
    return np.hypot(*(points - np.roll(points, 1, 0)).T).sum()


def step_to_es(page):
    """Step on from the first frame, and return by what percentage the ring of points has grown."""
    page.find_element("css selector", "#tracked input[type=range]").send_keys(Keys.HOME, Keys.RIGHT)
    click(page, "#tracked [aria-label='Previous frame']")
    at_ed = mid_wall_length(page)
    page.find_element("css selector", "#tracked input[type=range]").send_keys(Keys.RIGHT * (ES - 1))
    click(page, "#tracked [aria-label='Next frame']")
    return 100 * (mid_wall_length(page) / at_ed - 1)


def test_a_stack_shows_its_strain_and_follows_a_correction(page, run, tmp_path):
    stack, true = stack_of(run, "nifti"), MovingHeart(HEART).circumferential_percent().min()
    emulate_motion_setting(page, "reduce")
    open_stack(page, run, stack)
    emulate_motion_setting(page, "")
    assert texts(page, "#tracked .play, #tracked .moment") == ["Play", "Frame 0"]
    assert as_number(texts(page, "#strain-curves b")[0].removeprefix("GCS ")) == pytest.approx(true, abs=1.5)
    assert f"GRS {stack['grs_percent']:.1f} %" in texts(page, "#summary dl div")
    assert step_to_es(page) == pytest.approx(true, abs=3)
    # The cursor stands on the mark of ES in both charts.
    marks = [mark.get_attribute("cx") for mark in page.find_elements("css selector", "#strain .marked")[1::2]]
    cursors = page.find_elements("css selector", "#strain .cursor")
    assert [cursor.get_dom_attribute("transform") for cursor in cursors] == [f"translate({marks[0]})"] * 2

    segment, peaks = "#peaks [data-segment='14'] text", table(run, "segments").set_index("segment").loc[14]
    assert as_number(*texts(page, segment)) == round(peaks["circumferential_percent"])
    # This NIfTI file has no times.
    assert texts(page, "#peaks button") == ["Circumferential", "Radial"]
    click(page, "#peaks button:nth-child(2)")
    assert as_number(*texts(page, segment)) == round(peaks["radial_percent"])
    points = page.find_element("css selector", "#tracked path.mid-wall")
    assert points.value_of_css_property("display") == "inline"
    click(page, "#points")
    assert points.value_of_css_property("display") == "none"
    click(page, "#tracked .play")
    wait(page, "document.querySelector('#tracked .moment').textContent == 'Frame 2'")

    weaker = MovingHeart(replace(HEART, ejection_fraction=0.35))
    labels, true = weaker.render()[1][ES], weaker.circumferential_percent().min()
    correct(run, stack["stack_id"], save_nifti(tmp_path / "es.nii", labels.values * labels.ventricle), phase="ES")
    open_again(page)
    assert as_number(texts(page, "#strain-curves b")[0].removeprefix("GCS ")) == pytest.approx(true, abs=1.5)
    # The points start from the mask of ED, so they leave the slices that it no longer has.
    labels = weaker.render()[1][0]
    two_slices = labels.values * labels.ventricle * np.isin(range(HEART.slices), [1, 2])[:, None, None]
    correct(run, stack["stack_id"], save_nifti(tmp_path / "ed.nii", two_slices), phase="ED")
    open_again(page)
    assert texts(page, "#tracked figcaption") == ["Slice 1", "Slice 2"]


def test_slices_out_of_time_say_so_in_the_report_and_in_review(page, run):
    stack = stack_of(run, "nifti")
    ed, es = int(stack["ed_frame"]), int(stack["es_frame"])
    late_ed, late_es = ((frame + LAG_FRAMES) % HEART.frames for frame in (ed, es))
    tags = [f"frame {late_ed}", "out of time", f"frame {late_es}", "out of time"]
    open_stack(page, run, stack)
    assert texts(page, ".slice .timing") == tags
    assert texts(page, "#timing") == [f"This slice was recorded out of time, so its ED is frame {late_ed}, not {ed}."]
    with review(run, who="Ada") as address:
        enter(page, address)
        assert texts(page, ".slice .timing") == tags
        assert texts(page, "#gcs_percent") == [f"−{-stack['gcs_percent']:.1f}"]
        assert page.execute_script("return view.outlines.animation") is None
        tap(page, f".strip:last-child .slice:nth-child({LATE_SLICE + 1})")
        press(page, "f")
        assert texts(page, "#picture figcaption") == [f"Frame {late_es} of this slice ({es} of the stack), now ES"]
        press(page, *[Keys.RIGHT] * (HEART.frames - late_es))
        assert texts(page, "#picture figcaption") == [
            f"Frame 0 of this slice ({HEART.frames - LAG_FRAMES} of the stack)"
        ]


@pytest.mark.parametrize("version", ["1", "3"])
def test_a_run_without_strain_shows_no_trace_of_it(page, tmp_path, version):
    run = shutil.copytree(Path(__file__).parent / "formats" / version, tmp_path / "copy") / "run"
    page.get((report(run).parent / "stack.html").as_uri())
    wait(page, "document.querySelector('.slice')")
    shown = page.find_element("id", "view").text
    assert "Mass" in shown
    assert [word for word in ("GCS", "Strain", "filling", "out of time") if word in shown] == []
    assert texts(page, ".timing") == []
