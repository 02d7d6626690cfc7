"""Files as converters and archives leave them: parts of a cine, ED and ES apart, other formats, and packed."""

import gzip
import json
import tarfile

import nibabel
import numpy as np
import pytest
import SimpleITK

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.archive.reading import read_stack
from cardiqc_ray.archive.volumes.nifti import affine_of, encode_nifti
from cardiqc_ray.core.errors import BadInput
from cardiqc_ray.core.manifest import Status
from cardiqc_ray.core.types import Phase, Spacing
from cardiqc_ray.labelled.references import References
from cardiqc_ray.phantom.dicom import LONG_AXIS, SHORT_AXIS, PhantomExam, encode
from cardiqc_ray.storage.store import Store
from tests.support import (
    inventory,
    load_mask,
    noise,
    only_ref,
    only_stack,
    reasons,
    save_dicom,
    save_nifti,
    save_pictures,
)

SPACING = Spacing(10, 1.25, 1.5)
CINE = noise(6, 6, 32, 40)


def affine(index=0, depth=10, axes=SHORT_AXIS):
    lps = nibabel.affines.from_matvec(axes.T * [1.5, 1.25, depth], 10 * index * axes[2])
    return np.diag([-1, -1, 1, 1]) @ lps


def assert_is_the_cine(stack, expected=CINE):
    np.testing.assert_array_equal(stack.pixels, expected)
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING), abs=1e-3)
    np.testing.assert_allclose(affine_of(stack.grid), affine(), atol=1e-3)
    assert stack.flags == ()


def save_slices(folder, name, cine=CINE):
    """As dcm2niix does, each file gives the slice's thickness, and not the distance to the next."""
    for k in range(cine.shape[1]):
        save_nifti(folder / name.format(20 - 3 * k), cine[:, k : k + 1], affine(k, depth=6))


def sidecar(path, **entries):
    path.with_suffix(".json").write_text(json.dumps({"ConversionSoftware": "dcm2niix"} | entries))


@pytest.mark.parametrize("name", ["exam_cine_20200101120000_{}.nii", "{}_cine.nii.gz"])
def test_a_file_for_each_slice_is_one_stack(tmp_path, name):
    save_slices(tmp_path, name)
    view = save_nifti(tmp_path / name.format(30), CINE[:, :1], affine(axes=LONG_AXIS))
    assert_is_the_cine(only_stack(tmp_path))
    assert reasons(tmp_path) == {view.name: "a long-axis view"}


@pytest.mark.parametrize("times", [["", "_t90", "_t180", "_t270", "_t360"], [f"_t{k}" for k in range(8, 13)]])
def test_a_file_for_each_trigger_time_is_one_stack(tmp_path, times):
    for frame, time in enumerate(times):
        save_nifti(tmp_path / f"exam_sa_301{time}.nii", CINE[frame], affine())
    np.testing.assert_array_equal(only_stack(tmp_path).pixels, CINE[:5])


def test_a_series_for_each_phase_is_ordered_by_its_sidecars(tmp_path):
    for frame, volume in enumerate(CINE):
        sidecar(save_nifti(tmp_path / f"sa_{20 - frame}.nii", volume, affine()), TriggerDelayTime=150 * frame or None)
    assert_is_the_cine(only_stack(tmp_path))


def test_a_file_for_each_block_is_one_stack(tmp_path):
    for series, start in ((5, 0), (6, 3)):
        sidecar(
            save_nifti(tmp_path / f"{series}_sa.nii", CINE[:, start : start + 3], affine(start)), SeriesNumber=series
        )
    assert_is_the_cine(only_stack(tmp_path))


@pytest.mark.parametrize(
    "names", [("a_sa_{}.nii", "b_sa_{}.nii"), ("x_20200101120000_{}.nii", "x_20200101130000_{}.nii")]
)
def test_exams_that_share_a_folder_stay_apart(tmp_path, names):
    save_slices(tmp_path, names[0])
    save_slices(tmp_path, names[1], CINE[::-1])
    refs = inventory(tmp_path).stacks
    assert len({ref.subject for ref in refs}) == 2
    for ref, expected in zip(refs, (CINE, CINE[::-1]), strict=True):
        assert_is_the_cine(read_stack(Store(tmp_path), ref)[0], expected)


def test_whole_volumes_on_one_grid_stay_stacks_of_their_own(tmp_path):
    names = ["sa_1.nii", "sa_2.nii", "sa_t1.nii", "sa_t2.nii"]
    for frame, name in enumerate(names):
        save_nifti(tmp_path / name, CINE[frame], affine())
    assert [ref.name for ref in inventory(tmp_path).stacks] == names


def test_two_patients_of_two_slices_stay_apart(tmp_path):
    for name, depth in (("P01", 12), ("P02", 24)):
        save_nifti(tmp_path / f"{name}.nii", CINE[0, :2], np.diag([1.5, 1.5, depth, 1]))
    found = take_inventory(tmp_path, late_stacks)
    assert [len(ref.sources) for ref in found.stacks] == [1, 1]


def test_two_whole_hearts_that_happen_to_adjoin_stay_apart(tmp_path):
    for number in (0, 1):
        save_nifti(tmp_path / f"sa_{number}.nii", noise(9, 32, 40, seed=number), affine(9 * number))
    assert len(inventory(tmp_path).stacks) == 2


def test_a_sidecar_says_what_is_no_cine(tmp_path):
    sidecar(save_nifti(tmp_path / "7.nii", CINE[0], affine()), InversionTime=0.3)
    assert not inventory(tmp_path).stacks
    assert "late enhancement" in reasons(tmp_path)["7.nii"]


@pytest.mark.parametrize("name", ["001_SA_{}.nii.gz", "p1/{}/image.nii", "{}/p1.nii"])
def test_volumes_of_ed_and_es_are_one_stack(tmp_path, name):
    for frame, phase in enumerate(("ED", "ES")):
        path = save_nifti(tmp_path / name.format(phase), CINE[frame], affine())
        save_nifti(path.with_name(path.name.replace(".nii", "_gt.nii")), CINE[frame] % 3, affine())
    stack = only_stack(tmp_path)
    assert_is_the_cine(stack, CINE[:2])
    assert stack.phases == {Phase.ED: 0, Phase.ES: 1}
    reference = References(Store(tmp_path), inventory(tmp_path)).read(only_ref(tmp_path), 1)
    np.testing.assert_array_equal(reference.values, CINE[1] % 3)


def test_phases_of_two_patients_or_two_grids_stay_apart(tmp_path):
    for name, index in (("001_ED", 0), ("002_ES", 0), ("003_ED", 0), ("003_ES", 0.5)):
        save_nifti(tmp_path / f"{name}.nii", CINE[0], affine(index))
    assert len(inventory(tmp_path).stacks) == 4


@pytest.mark.parametrize(("folder", "name"), [("p1/{}", "{{}}.png"), ("p1", "{}_{{}}.png")])
def test_pictures_of_ed_and_es_are_one_stack(tmp_path, folder, name):
    for phase, volume in (("ED", CINE[0]), ("ES", CINE[1, :5])):
        save_pictures(tmp_path / "images" / folder.format(phase), volume, name.format(phase))
        save_pictures(tmp_path / "masks" / folder.format(phase), (volume % 3).astype(np.uint8), name.format(phase))
    stack = only_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels[:, :5], CINE[:2, :5])
    assert (stack.phases, stack.missing_images) == ({Phase.ED: 0, Phase.ES: 1}, ((1, 5),))
    reference = References(Store(tmp_path), inventory(tmp_path)).read(only_ref(tmp_path), 1)
    np.testing.assert_array_equal(reference.values[:5], CINE[1, :5] % 3)
    assert reference.labelled.tolist() == [True] * 5 + [False]


def save_itk(path, voxels, as_components=False):
    image = SimpleITK.GetImageFromArray(np.moveaxis(voxels, 0, -1) if as_components else voxels, as_components)
    count, axes = image.GetDimension(), np.eye(4)
    axes[:3, :3] = SHORT_AXIS.T
    image.SetSpacing([1.5, 1.25, 10, 40][:count])
    image.SetDirection(axes[:count, :count].ravel())
    SimpleITK.WriteImage(image, path, useCompression=path.suffix == ".nrrd")
    return path


@pytest.mark.parametrize(
    ("name", "voxels", "as_components"),
    [
        *((f"a.{suffix}", CINE[0], False) for suffix in ("nrrd", "nhdr", "mha", "mhd", "hdr")),
        ("a.nrrd", CINE, False),
        ("a.nrrd", CINE, True),
        ("a.mha", CINE, False),
    ],
)
def test_nrrd_metaimage_and_analyze(tmp_path, name, voxels, as_components):
    save_itk(tmp_path / name, voxels, as_components)
    assert_is_the_cine(only_stack(tmp_path), voxels.reshape(-1, 6, 32, 40))
    assert not reasons(tmp_path)


def test_analyze_of_the_old_kind(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(CINE[0].T.astype(np.int16), np.diag([1.5, 1.25, 10, 1])), tmp_path / "a.hdr")
    stack = only_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, CINE[:1])
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING))


@pytest.mark.parametrize(
    ("name", "data"), [("a.nrrd", "a.nrrd"), ("a.mha", "a.mha"), ("a.mhd", "a.raw"), ("a.hdr", "a.img")]
)
def test_such_a_file_that_is_cut_short_is_refused(tmp_path, name, data):
    save_itk(tmp_path / name, CINE[0])
    (tmp_path / data).write_bytes((tmp_path / data).read_bytes()[:-3000])
    with pytest.raises(BadInput, match="corrupt"):
        only_stack(tmp_path)


def test_a_header_without_its_voxels_says_so(tmp_path):
    header = save_itk(tmp_path / "a.mhd", CINE[0])
    (tmp_path / "a.raw").unlink()
    assert "is missing" in only_ref(tmp_path).refusal.reason
    header.write_text(header.read_text().replace("a.raw", "../a.raw"))
    assert "another folder" in only_ref(tmp_path).refusal.reason


def dicom_images():
    return [image for k in range(3) for image in PhantomExam("4711").slice(CINE[:2, k], k, SPACING, 7)]


def test_gzipped_dicom(tmp_path):
    for number, image in enumerate(dicom_images()):
        (tmp_path / f"{number}.dcm.gz").write_bytes(gzip.compress(encode(image)))
    (tmp_path / "cut.dcm.gz").write_bytes((tmp_path / "0.dcm.gz").read_bytes()[:-100])
    np.testing.assert_array_equal(only_stack(tmp_path).pixels, CINE[:2, :3])
    assert reasons(tmp_path) == {"cut.dcm.gz": "corrupt: the gzip file is damaged or cut short"}


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tgz", "w:gz"), ("a.tar.xz", "w:xz")])
def test_tar_files_are_read_and_limited(tmp_path, monkeypatch, name, mode):
    (source := tmp_path / "input").mkdir()
    with tarfile.open(source / name, mode) as tar:
        tar.add(save_dicom(tmp_path / "exam", dicom_images()), ".")
    np.testing.assert_array_equal(only_stack(source).pixels, CINE[:2, :3])
    (source / name).rename(source / f"cut{name}").write_bytes((source / f"cut{name}").read_bytes()[:5000])
    (failure,) = inventory(source).left_out.values()
    assert (failure.status, "corrupt" in failure.reason) == (Status.FAILED, True)
    monkeypatch.setattr("cardiqc_ray.storage.store.MAX_FILE_BYTES", 1000)
    assert "tar -xf" in reasons(source)[f"cut{name}"]


@pytest.mark.parametrize("blank", [0, 7, np.nan])
def test_blank_frames_at_the_end_are_dropped(tmp_path, blank):
    padded = np.concatenate([CINE, np.full((3, 6, 32, 40), blank)]).astype(np.float32)
    assert_is_the_cine(only_stack(save_nifti(tmp_path / "a.nii", padded, affine())))


@pytest.mark.parametrize("pixdim", [None, 10])
def test_a_sheared_sform_gives_the_distance_between_slices(tmp_path, pixdim):
    sheared = affine()
    sheared[:3, 2] += 4 * sheared[:3, 0]
    image = nibabel.Nifti1Image(CINE[0].T, sheared)
    image.header["pixdim"][3] = pixdim or image.header["pixdim"][3]
    nibabel.save(image, tmp_path / "a.nii")
    stack = only_stack(tmp_path)
    assert list(stack.grid.spacing) == pytest.approx(list(SPACING), abs=1e-4)
    mask = load_mask(encode_nifti(CINE[0], stack.grid))
    assert mask.header.get_zooms() == pytest.approx((1.5, 1.25, 10), abs=1e-4)
    np.testing.assert_allclose(mask.affine, sheared, atol=1e-4)
