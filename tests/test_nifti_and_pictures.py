import gzip
import os
import zipfile

import cv2
import nibabel
import numpy as np
import pytest
from PIL import Image

from cardiqc_ray.archive.pictures import read_label_pages
from cardiqc_ray.archive.volumes.nifti import encode_nifti
from cardiqc_ray.core.errors import BadInput, ReferenceMask
from cardiqc_ray.core.manifest import Source, Status
from cardiqc_ray.core.types import Phase, Spacing
from cardiqc_ray.storage.store import Store
from tests.support import (
    AFFINE,
    inventory,
    load_mask,
    noise,
    only_ref,
    only_stack,
    reasons,
    save_nifti,
    save_patient,
    save_pictures,
)

VOXELS = noise(6, 40, 48)
OBLIQUE = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3, 0.5, -0.2) * [1.2, -1.4, 9], [5, -60, 20])


def stored(path, data=VOXELS.T, affine=OBLIQUE, kind=nibabel.Nifti1Image, **fields):
    image = kind(data, affine)
    content = bytearray(image.to_bytes())
    header = type(image.header)(bytes(content[: image.header.sizeof_hdr]), check=False)
    for name, value in fields.items():
        header[name] = value
    content[: header.sizeof_hdr] = header.binaryblock
    path.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
    return path


def sizes(*values):
    return [1, *values, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.nii", {}),
        ("A.NII.GZ", {}),
        ("a.nii.gz", {"kind": nibabel.Nifti2Image}),
        ("a.nii", {"data": VOXELS.T[..., None]}),
        ("a.nii", {"data": VOXELS.T[..., None, None]}),
        ("a.nii", {"data": VOXELS.T.astype(">f4")}),
        ("a.nii", {"affine": np.eye(4), "pixdim": sizes(1.2, 1.4, 9)}),
        ("a.nii", {"pixdim": sizes(1, 1, 1)}),
        ("a.nii", {"affine": np.diag([0.0012, 0.0014, 0.009, 1]), "xyzt_units": 1}),
        ("a.nii", {"data": VOXELS.transpose(0, 2, 1), "affine": OBLIQUE[:, [2, 0, 1, 3]]}),
        ("a.nii", {"data": VOXELS.transpose(2, 0, 1), "affine": OBLIQUE[:, [0, 2, 1, 3]]}),
        ("a.nii", {"qform_code": 1, "qoffset_x": 99}),
    ],
)
def test_nifti_as_it_is_found_gives_one_stack_and_a_mask_that_overlays_it(tmp_path, name, how):
    path = stored(tmp_path / name, **how)
    stack = only_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, VOXELS[None])
    assert stack.grid.spacing == pytest.approx(Spacing(9, 1.4, 1.2))
    source, mask = nibabel.load(path), load_mask(encode_nifti(stack.pixels[0].astype(np.uint16), stack.grid))
    np.testing.assert_array_equal(mask.get_fdata(), source.get_fdata().squeeze())
    np.testing.assert_allclose(mask.get_sform(), source.get_sform(), atol=1e-5)
    np.testing.assert_allclose(mask.get_qform(), source.get_qform(), atol=1e-4)
    assert mask.header.get_zooms() == pytest.approx(source.header.get_zooms()[:3])


@pytest.mark.parametrize(
    ("how", "flags"),
    [
        ({"affine": np.eye(4)}, ()),
        ({"sform_code": 0, "pixdim": sizes(1.2, 1.4, 0)}, ()),
        ({"pixdim": sizes(1.2, 1.4, 5)}, ("conflicting_spacing",)),
        ({"affine": np.diag([0.0012, 0.0014, 0.009, 1])}, ("impossible_spacing",)),
        ({"xyzt_units": 1}, ("impossible_spacing",)),
    ],
)
def test_a_placeholder_or_a_contradiction_is_no_spacing(tmp_path, how, flags):
    stack = only_stack(stored(tmp_path / "a.nii", **how))
    assert (stack.grid.spacing, stack.flags) == (None, flags)


def test_scaling_is_applied_and_free_text_stays_behind(tmp_path):
    stack = only_stack(stored(tmp_path / "a.nii", scl_slope=2, scl_inter=-5, descrip=b"Secret Name"))
    np.testing.assert_array_equal(stack.pixels[0], 2.0 * VOXELS - 5)
    assert b"Secret" not in gzip.decompress(encode_nifti(np.zeros(VOXELS.shape, np.uint8), stack.grid))


def test_a_cine_keeps_its_frames_apart_from_its_slices(tmp_path):
    cine = noise(5, 6, 40, 48)
    np.testing.assert_array_equal(only_stack(save_nifti(tmp_path / "a.nii.gz", cine)).pixels, cine)


@pytest.mark.parametrize(
    ("content", "reason"), [(b"", "empty"), (b"text" * 200, "corrupt"), (gzip.compress(b"short", mtime=0), "corrupt")]
)
def test_a_broken_header_fails_with_its_cause(tmp_path, content, reason):
    (tmp_path / "a.nii.gz").write_bytes(content)
    failure = only_ref(tmp_path).refusal
    status, text = failure.status, failure.reason
    assert status == Status.FAILED
    assert reason in text


@pytest.mark.parametrize("spoil", [lambda data: data[:-900], lambda data: data[:-6] + b"\xff\xff" + data[-4:]])
def test_voxels_that_are_cut_short_or_fail_their_checksum_are_refused(tmp_path, spoil):
    path = stored(tmp_path / "a.nii.gz")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(BadInput, match="corrupt"):
        only_stack(path)


@pytest.mark.parametrize("shape", [(30000, 30000, 10, 1), (256, 256, 10, 30000), (4000, 4000, 200, 200)])
def test_an_image_past_the_limits_is_refused_from_its_header(tmp_path, shape):
    assert "too large" in only_ref(stored(tmp_path / "a.nii", dim=[4, *shape, 1, 1, 1])).refusal.reason


def test_an_acdc_patient_is_one_stack_of_two_phases(tmp_path, rendered):
    folder = save_patient(tmp_path / "deep/down/p1", *rendered, group="DCM")
    save_nifti(folder / "p1_4d.nii.gz", noise(13, 8, 40, 40))
    stack = only_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, rendered[0].pixels)
    assert (stack.phases, stack.frame_numbers) == ({Phase.ED: 0, Phase.ES: 1}, (0, 11))
    assert only_ref(tmp_path).facts["group"] == "DCM"
    assert sorted(reasons(tmp_path).values()) == ["ED and ES are read from other files", *[str(ReferenceMask())] * 2]


def test_an_acdc_patient_with_only_the_cine(tmp_path):
    cine = noise(13, 4, 40, 40)
    save_nifti(tmp_path / "p_4d.nii.gz", cine)
    (tmp_path / "Info.cfg").write_bytes(b"\xef\xbb\xbfED: 2\r\nES: 12\r\n")
    np.testing.assert_array_equal(only_stack(tmp_path).pixels, cine[[1, 11]])


@pytest.mark.parametrize(
    ("info", "cause"), [("ED: 1\nES: 9", "ES frame"), ("ED: 1", "both frames"), ("ED: 1\nES: 1", "both ED and ES")]
)
def test_an_info_file_that_doesnt_fit_fails_the_patient(tmp_path, rendered, info, cause):
    (save_patient(tmp_path / "p1", *rendered) / "Info.cfg").write_text(info)
    assert cause in only_ref(tmp_path).refusal.reason


def test_the_pixels_decide_what_is_a_mask(tmp_path, rendered):
    assert only_stack(save_nifti(tmp_path / "seg/heart_gt.nii", VOXELS)).pixels.any()
    with pytest.raises(ReferenceMask):
        only_stack(save_nifti(tmp_path / "heart.nii", rendered[1].values[0]))


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("slice{}.png", lambda image: image),
        ("{}.PNG", lambda image: np.dstack([image] * 3)),
        ("s {}.tif", lambda image: image),
    ],
)
def test_pictures_stack_in_natural_order_at_full_depth(tmp_path, name, convert):
    slices = noise(11, 40, 48)
    stack = only_stack(save_pictures(tmp_path, map(convert, slices), name))
    np.testing.assert_array_equal(stack.pixels[0], slices)
    assert stack.grid.spacing is None
    assert load_mask(encode_nifti(np.zeros(slices.shape, np.uint8), stack.grid)).shape == (48, 40, 11)


def test_jpeg_slices_and_a_tiff_of_pages(tmp_path, rendered):
    slices = (rendered[0].pixels[0] // 6).astype(np.uint8)
    assert np.abs(only_stack(save_pictures(tmp_path / "a", slices, "{}.jpg")).pixels[0] - slices * 1.0).mean() < 2
    cv2.imwritemulti(str(tmp_path / "b.tiff"), list(slices))
    np.testing.assert_array_equal(only_stack(tmp_path / "b.tiff").pixels[0], slices)


@pytest.mark.parametrize(("name", "masks"), [("slice{}_mask.png", slice(None)), ("slice{}_b.png", slice(1, -1))])
def test_masks_among_the_pictures_are_left_out(tmp_path, rendered, name, masks):
    save_pictures(tmp_path, rendered[0].pixels[0])
    save_pictures(tmp_path, rendered[1].values[0][masks] * 80, name)
    np.testing.assert_array_equal(only_stack(tmp_path).pixels, rendered[0].pixels[:1])


def test_one_bad_picture_fails_its_stack(tmp_path):
    save_pictures(tmp_path, VOXELS)
    cv2.imwrite(str(tmp_path / "slice3.png"), noise(64, 64))
    with pytest.raises(BadInput, match="differ in size"):
        only_stack(tmp_path)
    (tmp_path / "slice3.png").write_bytes(b"nonsense")
    assert only_ref(tmp_path).refusal.reason.startswith("picture 3 of 6: corrupt")


def test_links_pipes_and_strays_end_with_a_reason(tmp_path):
    save_nifti(tmp_path / "a/b/heart.nii", VOXELS)
    (tmp_path / "a/b/up").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "a")
    (tmp_path / "self").symlink_to(tmp_path / "self")
    (tmp_path / "._heart.nii").write_bytes(b"\0\5\x16\7")
    os.mkfifo(tmp_path / "pipe.nii")
    assert only_ref(tmp_path).name == "a/b/heart.nii"
    assert set(reasons(tmp_path)) == {"self", "._heart.nii", "pipe.nii"}


def test_zip_files_are_read_in_place_and_limited(tmp_path, monkeypatch):
    content = nibabel.Nifti1Image(VOXELS.T, AFFINE).to_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../../heart.nii.gz", gzip.compress(content))
    np.testing.assert_array_equal(only_stack(tmp_path).pixels[0], VOXELS)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]
    monkeypatch.setattr("cardiqc_ray.storage.store.MAX_ZIP_BYTES", 1000)
    assert not inventory(tmp_path).stacks
    assert "too large" in reasons(tmp_path)["a.zip"]


def test_a_masks_colours_are_never_averaged_into_one_value(tmp_path):
    values = np.repeat(np.arange(3, dtype=np.uint8), 40 * 20).reshape(60, 40)
    picture = Image.fromarray(values)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "palette.png")
    picture.convert("RGB").save(tmp_path / "colour.png")
    np.testing.assert_array_equal(read_label_pages(Store(tmp_path), Source("palette.png")), [values])
    with pytest.raises(BadInput, match="in colour"):
        read_label_pages(Store(tmp_path), Source("colour.png"))
