"""A volume's axes and units as its header states them, and masks that ITK opens."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK

from cardiqc_ray.archive.volumes.nifti import LPS_TO_RAS, affine_of, encode_nifti, is_same_geometry
from cardiqc_ray.core.types import Spacing
from cardiqc_ray.phantom.dicom import SHORT_AXIS, PhantomExam
from cardiqc_ray.review.drawn_masks import read_drawn_mask
from tests.support import load_mask, noise, only_ref, only_stack, reasons, save_dicom

SPACING = Spacing(10, 1.25, 1.5)
CINE = noise(9, 6, 32, 40)
STEPS, ORIGIN = SHORT_AXIS * np.array(SPACING[::-1])[:, None], np.array([30, -20, 10])
AFFINE = LPS_TO_RAS @ nibabel.affines.from_matvec(STEPS.T, ORIGIN)


def with_time(entries, entry, axis):
    return " ".join(map(str, [*entries[:axis], entry, *entries[axis:]]))


def vector(numbers):
    return f"({', '.join(map(str, numbers))})"


def stored(axis):
    """The cine's bytes, with time as this axis of the file."""
    return np.moveaxis(CINE, 0, 3 - axis).tobytes()


def save_nrrd(folder, axis, *lines):
    sizes = with_time([40, 32, 6], 9, axis)
    header = ["NRRD0005", "type: ushort", "dimension: 4", f"sizes: {sizes}", "endian: little", "encoding: gzip", *lines]
    (folder / "a.nrrd").write_bytes("\n".join([*header, "", ""]).encode() + gzip.compress(stored(axis)))
    return folder


def assert_is_the_cine(stack):
    np.testing.assert_array_equal(stack.pixels, CINE)
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING), abs=1e-4)
    np.testing.assert_allclose(affine_of(stack.grid), AFFINE, atol=1e-3)


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("kind", ["time", "list", "domain"])
@pytest.mark.parametrize(("unit", "mm"), [("mm", 1), ("cm", 10), ("m", 1000)])
def test_a_nrrd_whose_time_has_no_direction(tmp_path, axis, kind, unit, mm):
    to_ras = np.array([-1, -1, 1]) / mm
    save_nrrd(
        tmp_path,
        axis,
        "space: right-anterior-superior",
        f"kinds: {with_time(['space'] * 3, kind, axis)}",
        f"space directions: {with_time(list(map(vector, STEPS * to_ras)), 'none', axis)}",
        f"space origin: {vector(ORIGIN * to_ras)}",
        f'space units: "{unit}" "{unit}" "{unit}"',
    )
    assert_is_the_cine(only_stack(tmp_path))
    assert only_ref(tmp_path).revised == (kind != "list" or unit != "mm")


@pytest.mark.parametrize(("axis", "coordinate"), [(0, 3), (0, 0), (2, 3), (3, 3)])
@pytest.mark.parametrize("with_units", [False, True])
def test_a_nrrd_whose_world_has_a_coordinate_for_time(tmp_path, axis, coordinate, with_units):
    steps = [vector(step) for step in np.insert(STEPS, coordinate, 0, 1)]
    save_nrrd(
        tmp_path,
        axis,
        "space dimension: 4",
        f"kinds: {with_time(['space'] * 3, 'time', axis)}",
        f"space directions: {with_time(steps, vector(0.1 * np.eye(4)[coordinate]), axis)}",
        f"space origin: {vector(np.insert(ORIGIN, coordinate, 0))}",
        *["space units: " + with_time(['"mm"'] * 3, '"s"', coordinate)] * with_units,
    )
    assert_is_the_cine(stack := only_stack(tmp_path))
    assert stack.times_ms == pytest.approx(list(range(0, 900, 100)) * with_units)
    assert only_ref(tmp_path).revised == (axis < 3)


@pytest.mark.parametrize(
    "lines",
    [
        ("kinds: time space space space", "spacings: 40 1.5 1.25 10"),
        ("spacings: nan 1.5 1.25 10",),
        ("spacings: 40 0.15 0.125 1", 'units: "ms" "cm" "cm" "cm"'),
    ],
)
def test_a_nrrd_with_spacings_alone(tmp_path, lines):
    stack = only_stack(save_nrrd(tmp_path, 0, *lines))
    np.testing.assert_array_equal(stack.pixels, CINE)
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING))


def test_a_nrrd_that_cant_be_measured_says_why(tmp_path):
    save_nrrd(tmp_path, 3, "spacings: 1 1 1 1", 'units: "ell" "ell" "ell" "s"')
    assert "unit of length" in only_ref(tmp_path).refusal.reason
    assert "greyscale" in reasons(save_nrrd(tmp_path, 0, "kinds: RGB-color space space space"))["a.nrrd"]


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize(("unit", "mm"), [("?", 1), ("cm", 10)])
def test_a_metaimage(tmp_path, axis, unit, mm):
    directions = np.insert(np.pad(SHORT_AXIS, [(0, 0), (0, 1)]), axis, [0, 0, 0, 1], 0)
    fields = {
        "NDims": 4,
        "DimSize": with_time([40, 32, 6], 9, axis),
        "ElementSpacing": with_time([size / mm for size in SPACING[::-1]], 40, axis),
        "TransformMatrix": " ".join(map(str, directions.ravel())),
        "Offset": with_time(ORIGIN / mm, 0, 3),
        "DistanceUnits": unit,
        "ElementType": "MET_USHORT",
        "ElementDataFile": "LOCAL",
    }
    (tmp_path / "a.mha").write_bytes("".join(f"{k} = {v}\n" for k, v in fields.items()).encode() + stored(axis))
    assert_is_the_cine(only_stack(tmp_path))


def opened_by_itk(path):
    image = SimpleITK.ReadImage(path)
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    return LPS_TO_RAS @ nibabel.affines.from_matvec(axes[:3, :3], image.GetOrigin()[:3])


def leaning(mm):
    affine = AFFINE.copy()
    affine[:3, 2] += mm / 1.5 * affine[:3, 0]
    return affine


@pytest.mark.parametrize("voxels", [CINE[0] % 3, CINE % 3])
def test_the_mask_of_leaning_dicom_opens_in_itk_and_comes_back(tmp_path, voxels):
    images = []
    for k in range(6):
        position = (ORIGIN + k * (STEPS[2] + 3 * SHORT_AXIS[0])).round(4).tolist()
        images += PhantomExam("4711").slice(CINE[:, k], k, SPACING, 1, ImagePositionPatient=position)
    grid = only_stack(save_dicom(tmp_path / "dicom", images)).grid
    (path := tmp_path / "mask.nii.gz").write_bytes(encode_nifti(voxels, grid))
    np.testing.assert_allclose(opened_by_itk(path), AFFINE, atol=1e-3)
    np.testing.assert_allclose(nibabel.load(path).affine, leaning(3), atol=1e-3)
    assert is_same_geometry(nibabel.load(path).header, grid)
    (path := tmp_path / "image.nii.gz").write_bytes(encode_nifti(CINE[0], grid))
    assert only_stack(path).flags == ()
    SimpleITK.WriteImage(SimpleITK.ReadImage(path) % 3, tmp_path / "edited.nrrd")
    np.testing.assert_array_equal(read_drawn_mask(tmp_path / "edited.nrrd", grid, (6, 32, 40), {}).values, CINE[0] % 3)


@pytest.mark.parametrize("mm", [0.02, 3])
@pytest.mark.parametrize("with_qform", [False, True])
def test_the_mask_of_a_leaning_nifti_lies_where_each_reader_puts_the_image(tmp_path, mm, with_qform):
    image, source, mask = nibabel.Nifti1Image(CINE[0].T, leaning(mm)), tmp_path / "a.nii", tmp_path / "mask.nii.gz"
    image.set_qform(leaning(mm), int(with_qform))
    nibabel.save(image, source)
    mask.write_bytes(content := encode_nifti(CINE[0] % 3, (stack := only_stack(source)).grid))
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING), abs=1e-3)
    np.testing.assert_allclose(load_mask(content).affine, leaning(mm), atol=1e-3)
    np.testing.assert_allclose(opened_by_itk(mask), opened_by_itk(source) if with_qform else AFFINE, atol=1e-3)
