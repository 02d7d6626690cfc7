"""Masks whose labels an editor has changed as it saved them."""

import nibabel
import numpy as np
import pytest
import SimpleITK

from cardiqc_ray.commands.correct import correct
from cardiqc_ray.commands.infarct.predict import predict
from cardiqc_ray.core.errors import UsageError
from cardiqc_ray.core.labels import LabelMap
from cardiqc_ray.core.masked_stack import FrameMask
from cardiqc_ray.core.types import Grid
from cardiqc_ray.lge.tissues import TissueMap
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.review.replacement import replacement
from tests.late import phantom, run_here
from tests.support import save_nifti, table


def save_segments(path, mask, numbers, names):
    """Save `mask` as Slicer does, with each label under the value that `numbers` gives it."""
    opened = SimpleITK.ReadImage(mask)
    image = SimpleITK.GetImageFromArray(np.uint8(numbers)[SimpleITK.GetArrayFromImage(opened)])
    image.CopyInformation(opened)
    for k, (name, value) in enumerate(zip(names, numbers[1:], strict=False)):
        for key, text in {"ID": k, "Name": name, "Layer": 0, "LabelValue": value}.items():
            image.SetMetaData(f"Segment{k}_{key}", str(text))
    SimpleITK.WriteImage(image, path)
    return path


def test_correct_goes_by_default_names_and_refuses_a_renumbering_without_them(tmp_path, monkeypatch):
    run_here(monkeypatch)
    predict(save_nifti(tmp_path / "input/a.nii", phantom(50, 0.2)[0].pixels[0]).parent, run := tmp_path / "run")
    (row,), moved = table(run, "stacks").itertuples(), [0, 1, 3, 4, 4]
    mask = run / f"masks/{row.stack_id}_single.nii.gz"
    for name, names in (("a.nii.gz", []), ("a.seg.nrrd", ["a", "b", "c"])):
        with pytest.raises(UsageError, match="its 3 lies where the present mask has 2"):
            correct(run, row.stack_id, save_segments(tmp_path / name, mask, moved, names), who="Ada")
    named = save_segments(tmp_path / "a.seg.nrrd", mask, moved, ["Segment_1", "Segment_2", "Segment_3"])
    assert correct(run, row.stack_id, named, who="Ada").after["infarct_percent"] == pytest.approx(row.infarct_percent)
    meant = save_segments(tmp_path / "a.seg.nrrd", mask, moved, ["cavity", "infarct", "no-reflow"])
    assert correct(run, row.stack_id, meant, who="Ada").after["infarct_percent"] == 100


def replace_with(tmp_path, present, drawn):
    nibabel.save(nibabel.Nifti1Image(np.uint8(drawn).T, np.eye(4)), tmp_path / "a.nii")
    return replacement(FrameMask(0, present, []), Grid(), {}, tmp_path / "a.nii", None).labels.values


def scarred(share):
    return np.minimum(phantom(50, share)[1].values, 3)


@pytest.mark.parametrize(("before", "after"), [(0, 0.8), (0.6, 0), (0.05, 0.7), (0.7, 0.05)])
def test_a_large_correction_of_the_scar_is_no_renumbering(tmp_path, before, after):
    assert np.array_equal(replace_with(tmp_path, TissueMap(scarred(before)), scarred(after)), scarred(after))


@pytest.mark.parametrize(
    ("before", "after", "numbers"),
    [(0, 0, [0, 1, 3, 3]), (0.1, 0, [0, 1, 3, 4]), (0.2, 0.25, [0, 1, 3, 2]), (0.2, 0.25, [0, 1, 2, 4])],
)
def test_a_renumbering_shows_through_a_correction(tmp_path, before, after, numbers):
    with pytest.raises(UsageError, match="renumbered"):
        replace_with(tmp_path, TissueMap(scarred(before)), np.array(numbers)[scarred(after)])


def test_a_cines_cavity_and_trabeculae_cant_change_places(tmp_path):
    values = Heart(slices=6).render()[1].values[0]
    with pytest.raises(UsageError, match="renumbered"):
        replace_with(tmp_path, LabelMap(values), np.array([0, 1, 3, 2])[values])
    assert replace_with(tmp_path, LabelMap(values), np.minimum(values, 2)).max() == 2
