"""Method C's arithmetic, its networks, and which stacks it takes."""

from functools import cache
from typing import get_args

import cv2
import numpy as np
import pytest
import torch
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from cardiqc_ray.archive.dicom.selection import late_stacks
from cardiqc_ray.archive.inventory import take_inventory
from cardiqc_ray.core.config import Transformer
from cardiqc_ray.core.errors import CardiqcError, UsageError
from cardiqc_ray.core.types import Grid, Spacing, Stack
from cardiqc_ray.learn.statistics import decision_figures, friedman
from cardiqc_ray.lge.attention import share_inside
from cardiqc_ray.lge.calibration import Calibration, Platt
from cardiqc_ray.lge.config import Candidate, Classifiers, InfarctConfig, Scenario
from cardiqc_ray.lge.flags import stack_flags, stops_short
from cardiqc_ray.lge.measures import measure_sizes
from cardiqc_ray.lge.nets import classifiers
from cardiqc_ray.lge.nets.backbones import Trunk, fetch_weights
from cardiqc_ray.lge.nets.gradcam import grad_cam
from cardiqc_ray.lge.nets.unets import build_unet
from cardiqc_ray.lge.phantom import late_enhancement
from cardiqc_ray.lge.preparation import usable_still
from cardiqc_ray.lge.regions import agreement, decode, one_ventricle
from cardiqc_ray.lge.roi import Roi
from cardiqc_ray.lge.tissues import Classification, LgePrediction, TissueMap
from cardiqc_ray.lge.training.cases import LgeCase
from cardiqc_ray.lge.training.dataset import read_exams, without_repeats
from cardiqc_ray.lge.training.likeness import alike, likeness
from cardiqc_ray.lge.training.patient_scores import mean_iou, score_patient
from cardiqc_ray.lge.training.samples import SliceSampler
from cardiqc_ray.lge.training.scoring import ScoredPatients
from cardiqc_ray.lge.training.unets import tissue_loss
from cardiqc_ray.methods.contrast import is_plainly_phase_sensitive, may_be_phase_sensitive
from cardiqc_ray.nets.weights import pack
from cardiqc_ray.phantom.dicom import LONG_AXIS
from cardiqc_ray.phantom.heart import Heart
from cardiqc_ray.storage.settings import read_settings
from tests.late import PSIR, as_dicom, phantom, save_labelled
from tests.support import ROOT, inventory, noise, save_dicom, save_nifti

SPACING = Spacing(10, 2, 2)
PAPER = read_settings(ROOT / "configs/infarct/paper.yaml", InfarctConfig)


def test_shares_and_volumes_are_of_nested_regions():
    tissues = TissueMap(np.tile(np.repeat([0, 1, 2, 3, 4], [5, 25, 70, 20, 10]), (3, 1, 1)))
    assert measure_sizes(tissues, SPACING) == pytest.approx(
        {"infarct_percent": 30, "no_reflow_percent": 10, "infarct_ml": 3.6, "no_reflow_ml": 1.2}
        | {"cavity_ml": 3, "mass_g": 12.6}
    )
    for unknown in (measure_sizes(tissues, None), measure_sizes(tissues[np.arange(2)], SPACING)):
        assert (unknown["infarct_ml"], unknown["mass_g"], unknown["infarct_percent"]) == (None, None, 30)
    assert measure_sizes(TissueMap(tissues.values.clip(0, 2)), SPACING)["infarct_ml"] == 0


def test_a_window_shows_a_squeezed_ventricle_round_wherever_it_lies():
    ventricle = np.zeros((3, 100, 200), np.uint8)
    for image, x in zip(ventricle, (60, 75, 140), strict=True):
        cv2.ellipse(image, (x, 30), (40, 16), 0, 0, 360, 255, -1)
    window = Roi.around(ventricle > 0, 2)
    squares = window.cut(ventricle, 64)
    disc = np.hypot(*(np.indices((64, 64)) - 31.5)) < 16
    assert ((squares > 127) != disc).mean() < 0.01
    assert ((window.paste(squares, (100, 200)) > 127) != (ventricle > 0)).mean() < 0.003


def test_the_ventricle_is_what_most_slices_share():
    probability = np.zeros((4, 40, 40), np.float32)
    probability[:, 5:12, 5:12] = probability[0, 20:38, 20:38] = 0.9
    assert one_ventricle(probability).sum((1, 2)).tolist() == [49] * 4


def test_the_walls_tissues_vote_together():
    pixels = np.array([[[[0.4, 0.25, 0.2, 0.15], [0.1, 0.5, 0.3, 0.1], [0, 0.2, 0.3, 0.5], [0.2, 0.2, 0, 0]]]])
    assert decode(pixels, 0.5).values.ravel().tolist() == [3, 2, 4, 0]


def test_overlaps():
    assert agreement(np.array([[1, 1, 0, 0], [0, 1, 1, 0]], bool)) == 0.5
    assert mean_iou(TissueMap(np.array([1, 1, 2, 3])), TissueMap(np.array([1, 2, 2, 2]))) == pytest.approx(5 / 18)


def test_grad_cam_points_at_the_evidence_and_chance_is_of_the_view():
    features = torch.zeros(1, 2, 4, 4)
    features[0, 0, 0, 0] = features[0, 1, 3, 3] = 1
    attention = grad_cam((features.requires_grad_()[:, 0] - features[:, 1]).sum((1, 2)), features)
    region, shown = np.zeros((2, 1, 4, 4), bool)
    region[0, 0, :2] = shown[0, :2] = True
    assert share_inside(Classification(0, np.zeros(1), attention, shown), region) == (1, 0.25)


def test_decision_figures_agree_with_the_libraries():
    rng = np.random.default_rng(0)
    ill = rng.random(60) < 0.6
    chances = (0.3 * ill + 0.7 * rng.random(60)).round(1)
    figures = decision_figures(chances, ill)
    assert figures["auc"]["value"] == pytest.approx(roc_auc_score(ill, chances))
    assert figures["f1"]["value"] == pytest.approx(f1_score(ill, chances >= 0.5))
    assert figures["specificity"]["value"] == np.mean(chances[~ill] < 0.5)
    losses = rng.integers(4, size=(3, 12))
    test, expected = friedman(dict(zip("abc", losses, strict=True))), stats.friedmanchisquare(*losses)
    assert (test["statistic"], test["p"]) == pytest.approx(tuple(expected))


def test_a_few_patients_all_decided_rightly_prove_little():
    ill = np.arange(12) < 8
    figures = decision_figures(ill * 1.0, ill)
    assert figures["sensitivity"]["interval"] == pytest.approx([8 / (8 + 1.96**2), 1], abs=1e-3)
    assert figures["auc"]["interval"][0] < 0.8
    assert "auc" not in decision_figures(np.ones(3), np.ones(3, bool))
    assert Platt.fit(ill * 9.0, ill)(np.array([0, 9])) == pytest.approx([1 / 6, 9 / 10], abs=0.01)


def test_calibration_recovers_a_known_curve_and_never_runs_backwards():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 16, 20_000)
    ill = rng.random(len(scores)) < Platt(slope=2, intercept=-4)(scores)
    assert Platt.fit(scores, ill).threshold == pytest.approx(4, rel=0.05)
    assert Platt.fit(scores, ~ill).slope == 0


def test_a_copy_in_another_form_is_known_again():
    one, other = (phantom(seed, 0.2)[0].pixels[0] for seed in (0, 1))
    copy = np.stack([cv2.resize(cv2.convertScaleAbs(image.T[::-1], alpha=0.06), (256, 256)) for image in one])
    assert alike(likeness(one), likeness(copy))
    assert alike(likeness(one), likeness(copy[1:]))
    assert not alike(likeness(one), likeness(other))


def test_another_reconstruction_under_the_same_mask_is_the_same_patient():
    (stack, tissues), (other, others_tissues) = phantom(0, 0.2), phantom(1, 0.3)
    exam = LgeCase.of("exam", stack.pixels[0], 1, tissues)
    cropped = LgeCase.of("cropped", other.pixels[0, :, 9:], 1, TissueMap(tissues.values[:, 9:]))
    assert without_repeats([exam, cropped])[1] == {"cropped": "exam"}
    assert without_repeats([exam, LgeCase.of("other", other.pixels[0], 1, others_tissues)])[1] == {}


def test_a_few_masks_that_dont_fit_are_left_out_and_more_than_a_fifth_are_an_error(tmp_path):
    def shift_mask(seed):
        path = tmp_path / f"Secret{seed}/Contours/Secret{seed}.nii.gz"
        save_nifti(path, np.roll(phantom(seed, 0.3)[1].values, 30, 1))

    save_labelled(tmp_path, [0.3] * 5)
    shift_mask(0)
    with pytest.raises(CardiqcError, match="Secret0"):
        read_exams(tmp_path)
    dataset = read_exams(tmp_path, without_misfits=True)
    assert (len(dataset.exams), [name.split("/")[0] for name in dataset.left_out]) == (4, ["Secret0"])
    shift_mask(1)
    with pytest.raises(CardiqcError, match=r"Secret0.*\nSecret1"):
        read_exams(tmp_path, without_misfits=True)


def _findings(tissues, agreement=1.0):
    reading = Classification(
        0, np.zeros(len(tissues)), np.ones(tissues.values.shape), np.ones(tissues.values.shape, bool)
    )
    return LgePrediction(tissues, agreement, np.ones(len(tissues)), {"size": reading}, {"size": 0})


def test_a_stack_that_only_samples_the_ventricle_says_so():
    whole = late_enhancement(Heart(slices=10, frames=1), 0.3)[1]

    def flags(chosen):
        return stack_flags(whole[chosen], SPACING, {"abnormal_probability": 1, "mass_g": 100}, [{}] * len(chosen), 20)

    assert flags(np.arange(len(whole))) == []
    assert flags(np.arange(0, len(whole), 3)) == flags(np.arange(5)) == ["partial_ventricle"]
    base, beyond = whole.values[:5], np.zeros_like(whole.values[:1])
    for values in ([beyond, base], [base[::-1], beyond], [beyond, base, beyond]):
        assert stops_short(TissueMap(np.concatenate(values)), SPACING)
    assert not stops_short(TissueMap(np.concatenate([beyond, whole.values, beyond])), SPACING)


def test_padding_below_the_air_becomes_air_and_a_signed_image_stays():
    padded = np.pad(np.arange(1, 33).reshape(1, 2, 4, 4), [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=-1024)
    assert np.array_equal(usable_still(Stack(padded, Grid(None), (0,))).pixels, padded.clip(0))
    assert np.array_equal(usable_still(Stack(padded - 9, Grid(None), (0,))).pixels, padded - 9)


def test_a_crop_follows_a_leaning_ventricle_but_not_the_stomach():
    rows, columns = np.indices((100, 200)) + 0.5
    circles = [(150, 12), (150, 12), (60, 16), (70, 20), (80, 20), (90, 20)]
    roi = Roi.around(np.array([np.hypot(rows - 50, columns - x) < radius for x, radius in circles]), 1.3)
    assert roi.centres[:, 0] == pytest.approx([60, 60, 60, 70, 80, 90])


def test_the_search_starts_within_blank_borders():
    roi = Roi.padded((1, 100, 200), 1, ((0, 20), (100, 60)))
    assert (roi.centres.tolist(), roi.width, roi.height) == ([[120, 40]], 80, 80)


def test_a_normal_patient_whose_ventricle_is_missed_counts_as_an_error():
    (stack, tissues), curve = phantom(0, 0), Platt(slope=1, intercept=-9)
    marked = score_patient(_findings(tissues, agreement=0.3), stack.pixels[0], tissues, {"size": 1})
    (row,) = ScoredPatients.of([marked], [{"size": Calibration(patients=curve, slices=curve)}], "size").patients
    assert (row["infarct_dice"], row["size"]) == (0, 1)


def test_a_cine_frame_is_told_from_late_enhancement(rendered):
    cine = rendered[0].pixels[0].astype(float)
    assert is_plainly_phase_sensitive(phantom(0, 0)[0].pixels[0])
    assert not may_be_phase_sensitive(cine)
    for changed in (cine + 5000, np.pad(cine, ((0, 0), (9, 9), (9, 9)), constant_values=-1000)):
        assert not is_plainly_phase_sensitive(changed)


@pytest.mark.parametrize("residual", [False, True])
def test_the_published_segmenters_learn(residual):
    narrow = PAPER.segmenter.network.model_copy(update={"widths": (4, 4, 4, 4, 4)})
    config = PAPER.segmenter.model_copy(update={"residual": residual, "network": narrow})
    stack, tissues = phantom(0, 0.3)
    samples = SliceSampler([LgeCase.of("", stack.pixels[0], 1, tissues)], PAPER, locating=False)
    batch = samples.draw(2, np.random.default_rng(0))
    images, shares = (torch.from_numpy(part).movedim(3, 1) for part in (batch.images, batch.shares))
    logits = (network := build_unet(config))(images)
    assert logits.shape == shares.shape == (2, 5, 128, 128)
    tissue_loss(logits, shares, config).backward()
    assert all(weights.grad.any() for weights in network.parameters())
    assert any("shortcut" in name for name in network.state_dict()) == residual


def test_the_published_loss_is_weighted_cross_entropy():
    logits, truth = torch.randn(2, 5, 6, 6), torch.randint(5, (2, 6, 6))
    expected = torch.nn.functional.cross_entropy(logits, truth, torch.tensor([0.10, 0.12, 0.21, 0.30, 0.32]))
    loss = tissue_loss(logits, torch.eye(5)[truth].movedim(3, 1), PAPER.segmenter)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


@cache
def _trunk(backbone, weights=None):
    """Each is built once, and as with pretrained weights only its last blocks learn."""
    trunk = Trunk(backbone)
    trunk.fix_early_blocks()
    return trunk


@pytest.mark.parametrize("arrangement", ["serial", "parallel"])
@pytest.mark.parametrize("scenario", [*get_args(get_args(Scenario)[0]), *get_args(get_args(Scenario)[1])])
def test_every_classifier_takes_a_training_step(scenario, arrangement, monkeypatch):
    monkeypatch.setattr(classifiers, "Trunk", _trunk)
    candidate, size = Candidate(scenario=scenario, arrangement=arrangement), 75 if "inception" in scenario else 32
    assert candidate in PAPER.classifiers.candidates
    config = Classifiers(size=size, dense=8, dropout=0, transformer=Transformer(layers=1, width=8, mlp=8))
    torch.manual_seed(0)
    network = classifiers.Classifier(candidate, config, {}).train()
    network.zero_grad()
    torch.nn.functional.cross_entropy(network(255 * torch.rand(3, 1, size, size)), torch.tensor([0, 1, 1])).backward()
    before = network.head.dense[0].weight.clone()
    torch.optim.SGD(network.head.parameters(), 0.1).step()
    assert not torch.equal(before, network.head.dense[0].weight)
    for trunk in network.trunks:
        first, *_, last = trunk.parameters()
        assert first.grad is None
        assert last.grad.any()
    assert (network.head.attention is not None) == scenario.endswith("vit")


def test_the_published_hybrid_has_its_published_parts():
    serial, parallel = (Candidate(scenario="e2+vit", arrangement=kind) for kind in ("serial", "parallel"))
    assert (serial.backbones, parallel.backbones[2]) == (("resnet50", "vgg16", "xception"), "resnet50v2")
    with torch.device("meta"):
        attention = classifiers.Head([2048, 512, 2048], True, PAPER.classifiers).attention
    assert attention.positions.shape == (1, 64, 768)
    assert sum(map(torch.numel, attention.layers.parameters())) == pytest.approx(85e6, rel=0.01)  # ViT-Base


def test_weights_of_another_network_are_refused(tmp_path):
    (tmp_path / "other.safetensors").write_bytes(pack({"features.0.weight": torch.zeros(2, 2)}))
    for name, cause in (("other", "doesn't hold the weights of timm's vgg16"), ("absent", "can't be read")):
        with pytest.raises(UsageError, match=cause):
            fetch_weights("vgg16", str(tmp_path / f"{name}.safetensors"))


@pytest.mark.parametrize("path", sorted((ROOT / "configs/infarct").iterdir()), ids=lambda path: path.name)
def test_the_configs_load(path):
    assert read_settings(path, InfarctConfig).classifiers.candidates


def test_a_frozen_backbone_needs_weights(tmp_path):
    (tmp_path / "config.yaml").write_text("classifiers: {scenarios: [e1], weights: {resnet50: a.safetensors}}")
    with pytest.raises(UsageError, match="a frozen vgg16 needs pretrained weights"):
        read_settings(tmp_path / "config.yaml", InfarctConfig)


def _late_inventory(path):
    manifest = take_inventory(path, late_stacks)
    return manifest.stacks, sorted({refusal.reason for refusal in manifest.left_out.values()})


def test_an_exam_gives_each_pipeline_its_own_stack(tmp_path):
    still, moving, inverted = noise(4, 32, 32), noise(3, 4, 32, 32), {"InversionTime": 300}
    for images in (
        as_dicom(moving, SPACING, 1),
        as_dicom(still, SPACING, 2, **inverted),
        as_dicom(still, SPACING, 3, **PSIR),
        as_dicom(still, SPACING, 4, **inverted, ScanningSequence=["SE", "IR"]),
        as_dicom(moving, SPACING, 5, **inverted),
        as_dicom(still[:1], SPACING, 6, axes=LONG_AXIS, **PSIR),
        as_dicom(still, SPACING, 7, **inverted, SeriesDescription="MOLLI T1"),
    ):
        save_dicom(tmp_path, images)
    (stack,), reasons = _late_inventory(tmp_path)
    assert sorted(source.path for source in stack.sources) == [f"IM{k:04}" for k in range(16, 20)]
    assert stack.grid.spacing == pytest.approx(SPACING)
    causes = [
        "a cine",
        "a long-axis",
        "a parametric map",
        "an inversion-recovery",
        "another reconstruction",
        "several frames",
    ]
    assert [reason[: len(cause)] for reason, cause in zip(reasons, causes, strict=True)] == causes
    assert [ref.facts["n_frames"] for ref in inventory(tmp_path).stacks] == [3]


REAL, MAGNITUDE = {"ImageType": ["DERIVED", "PRIMARY", "R"]}, {"ImageType": ["ORIGINAL", "PRIMARY", "M"]}
LGE = {"InversionTime": 280, "AcquisitionTime": "101000"}
LATER = {"AcquisitionTime": "102000"}


@pytest.mark.parametrize(
    ("wanted", "rival", "slices", "same_series"),
    [
        (LGE | REAL, LATER | REAL | {"InversionTime": 600}, 6, False),
        (LGE | REAL, LATER | REAL | {"InversionTime": 440}, 3, False),
        (LGE, LATER | REAL | {"InversionTime": 300, "SeriesDescription": "EGE"}, 6, False),
        (LGE, LGE | LATER | REAL, 3, False),
        (REAL | {"SeriesDescription": "SA PSIR"}, MAGNITUDE | {"SeriesDescription": "SA PSIR"}, 6, True),
        (LGE | {"SeriesDescription": "SA PSMDE"}, LGE | {"SeriesDescription": "MAG:SA PSMDE"}, 6, False),
    ],
    ids=["thrombus", "longer inversion", "early", "part in PSIR", "Philips", "GE"],
)
def test_of_rivals_on_the_same_planes_the_late_enhancement_is_taken_whole(tmp_path, wanted, rival, slices, same_series):
    save_dicom(tmp_path, as_dicom(noise(6, 32, 32), SPACING, 1, **wanted))
    others = as_dicom(noise(slices, 32, 32, seed=1), SPACING, 1 if same_series else 2, **rival)
    save_dicom(tmp_path, map(_renumbered, others))
    (stack,), _ = _late_inventory(tmp_path)
    assert (sorted(source.path for source in stack.sources), stack.flags) == ([f"IM{k:04}" for k in range(6)], ())


def _renumbered(image):
    image.InstanceNumber += 100
    image.SOPInstanceUID += "1"
    return image


def test_a_slice_repeated_within_its_series_replaces_the_first(tmp_path):
    save_dicom(tmp_path, as_dicom(noise(6, 32, 32), SPACING, 1, TriggerTime=700, **LGE))
    save_dicom(tmp_path, map(_renumbered, as_dicom(noise(1, 32, 32), SPACING, 1, TriggerTime=720, **LGE | LATER)))
    (stack,), _ = _late_inventory(tmp_path)
    assert sorted(source.path for source in stack.sources) == [f"IM{k:04}" for k in range(1, 7)]
    assert stack.flags == ("reacquired_slice",)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        (LGE | {"axes": LONG_AXIS}, "a long-axis view"),
        ({"SeriesDescription": "Eje corto de VI"}, "not late enhancement, by its header"),
        ({"SeriesDescription": "viability cine"}, "not late enhancement, by its header"),
    ],
)
def test_what_only_seems_a_late_stack_is_skipped(tmp_path, attributes, reason):
    save_dicom(tmp_path, as_dicom(noise(3, 4, 32, 32), SPACING, 1))
    save_dicom(tmp_path, as_dicom(noise(4, 32, 32), SPACING, 2, **attributes))
    stacks, reasons = _late_inventory(tmp_path)
    assert (stacks, reasons[1:]) == ([], [reason])


@pytest.mark.parametrize("attributes", [{"InversionTime": 250}, {"SeriesDescription": "SA LGE"}])
def test_late_enhancement_is_known_by_its_inversion_or_its_name(tmp_path, attributes):
    save_dicom(tmp_path, as_dicom(noise(4, 32, 32), SPACING, 1, **attributes))
    assert [ref.facts["n_slices"] for ref in _late_inventory(tmp_path)[0]] == [4]
    assert not inventory(tmp_path).stacks


def test_the_phantoms_infarct_has_its_stated_size():
    assert measure_sizes(phantom(0, 0.3)[1], None)["infarct_percent"] == pytest.approx(30, abs=1.5)


def _late_slices(series=1, slices=range(6), **attributes):
    images = as_dicom(noise(6, 32, 32, seed=series), SPACING, series, **attributes)
    return [images[k] for k in slices]


def _is_the_first_series(folder, *series):
    for images in series:
        save_dicom(folder, images)
    (stack,), _ = _late_inventory(folder)
    assert (sorted(source.path for source in stack.sources), stack.flags) == ([f"IM{k:04}" for k in range(6)], ())


def test_an_inversion_time_that_is_raised_during_the_stack_loses_no_slice(tmp_path):
    raised = _late_slices(1, range(2), InversionTime=250) + _late_slices(2, range(2, 6), InversionTime=360)
    _is_the_first_series(tmp_path, raised, _late_slices(3, InversionTime=440))


def _enhanced(images, **attributes):
    """The attributes in the functional groups where the enhanced format has them."""
    groups = {"MRModifierSequence": ("InversionRecovery", "InversionTimes"), "MREchoSequence": ("EffectiveEchoTime",)}
    for image in images:
        image.PerFrameFunctionalGroupsSequence = [frame := Dataset()]
        image.EchoPlanarPulseSequence = attributes.get("EchoPlanarPulseSequence", "NO")
        for name, keywords in groups.items():
            setattr(frame, name, [item := Dataset()])
            item.update({key: ({"InversionRecovery": "YES"} | attributes).get(key) for key in keywords})
    return images


@pytest.mark.parametrize(
    "rival",
    [
        {"InversionTimes": [600.0]},
        {"InversionTimes": [180.0], "EffectiveEchoTime": 60.0},
        {"InversionTimes": [300.0], "EchoPlanarPulseSequence": "YES"},
    ],
)
def test_enhanced_files_have_their_timing_in_other_attributes(tmp_path, rival):
    wanted = _enhanced(_late_slices(), InversionTimes=[300.0, 1.797e308], EffectiveEchoTime=3.0)
    _is_the_first_series(tmp_path, wanted, _enhanced(_late_slices(2), **rival))


def _with_prepulse(images, kind, delay, syntax=ExplicitVRLittleEndian, after_another=False):
    for image in images:
        if after_another:
            image.private_block(0x2001, "another", create=True).add_new(0x1C, "CS", "NO")
        block = image.private_block(0x2001, "Philips Imaging DD 001", create=True)
        block.add_new(0x1B, "FL", delay)
        block.add_new(0x1C, "CS", kind)
        image.file_meta.TransferSyntaxUID = syntax
    return images


@pytest.mark.parametrize("how", [{}, {"syntax": ImplicitVRLittleEndian}, {"after_another": True}])
def test_philips_marks_the_inversion_as_a_prepulse(tmp_path, how):
    kinds = (("INV", 280), ("INV", 600), ("SAT", 280), ("NO", 0))
    _is_the_first_series(tmp_path, *(_with_prepulse(_late_slices(n), *kind, **how) for n, kind in enumerate(kinds, 1)))


@pytest.mark.parametrize(
    ("wanted", "rival"),
    [
        ({"SeriesDescription": "2D MDE SA"}, {"SeriesDescription": "MAG:2D MDE SA"}),
        ({"SeriesDescription": "PSMDE SA"}, {"SeriesDescription": "MAG:PSMDE SA"}),
        ({"BodyPartExamined": "ABDOMEN"}, {"BodyPartExamined": "HEAD", "axes": np.eye(3)}),
        ({"SeriesDescription": "viability survey"}, {"SeriesDescription": "survey", "axes": LONG_AXIS}),
        ({}, {"SeriesDescription": "LGE survey"}),
    ],
)
def test_words_only_settle_what_the_attributes_leave_open(tmp_path, wanted, rival):
    _is_the_first_series(tmp_path, _late_slices(1, **LGE, **wanted), _late_slices(2, **LGE | LATER, **rival))


def test_late_enhancement_with_a_missing_slice_fails(tmp_path):
    (stack,), _ = _late_inventory(save_dicom(tmp_path, _late_slices(1, [0, 1, 2, 4, 5], **LGE)))
    assert "missing slice" in stack.refusal.reason
