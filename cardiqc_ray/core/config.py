"""Declares every setting, with its default.

A `Recipe` is what a bundle was trained with, and travels inside it. `Curation` is what a run
may choose for itself. One YAML file holds either or both.
"""

from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]
GateKind = Literal["risk", "published", "cleaning"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Enhancement(Section):
    size: int = Field(default=288, ge=32, le=2048)
    clip_percentile: float = Field(default=99, ge=50, le=100)
    bilateral_diameter: int = Field(default=3, ge=1, le=31)
    sigma_colour: PositiveFloat = 20
    sigma_space: PositiveFloat = 75
    clahe_clip: PositiveFloat = 1.0
    clahe_tiles: int = Field(default=2, ge=1, le=16)
    filters: bool = True
    widen_close_crops: bool = True


class Cropping(Section):
    """The square that a segmenter sees.

    A single slice's crop has the side margin · box · (1 + doubt · (1 − confidence)), and at least `floor` times the
    stack's largest box. Networks that see whole stacks get one crop, `heart_margin` times both ventricles' box.
    """

    size: int = Field(default=96, ge=16, le=2048)
    margin: float = Field(default=1.5, ge=1)
    doubt: NonNegativeFloat = 0
    floor: NonNegativeFloat = 1.1
    heart_margin: float = Field(default=1.25, ge=1)


class Schedule(Section):
    """How long and how fast a network learns. `epochs`, where given, takes the place of `steps`.

    The rate rises over the first `warm_up` of the steps, and falls to `final` times itself over the last `decay`.
    With `patience`, training stops after that many epochs in which the loss on patients set aside hasn't fallen.
    """

    steps: PositiveInt
    epochs: PositiveInt | None = None
    patience: PositiveInt | None = None
    batch: int = Field(ge=2)
    optimiser: Literal["muon", "adamw", "radam", "adam", "sgd"] = "muon"
    rate: PositiveFloat
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.05
    warm_up: Share = 0.03
    warm_up_momentum: float | None = Field(default=None, ge=0, lt=1)
    warm_up_bias_rate: NonNegativeFloat = 0
    decay: Share = 0.7
    final: Share = 0
    tenth_every_epochs: PositiveInt | None = None


class DetectorSchedule(Schedule):
    steps: PositiveInt = 1600
    batch: int = Field(default=16, ge=2)
    rate: PositiveFloat = 0.003


class CleanerSchedule(DetectorSchedule):
    steps: PositiveInt = 600


class SegmenterSchedule(Schedule):
    steps: PositiveInt = 6500
    batch: int = Field(default=16, ge=2)
    rate: PositiveFloat = 0.004


class Yolo(Section):
    """A YOLO11 network. The scale `t` is `n` at half its width. `weights` is a safetensors file to start from."""

    scale: Literal["t", "n", "s", "m", "l", "x"] = "t"
    size: int = Field(default=160, ge=64, le=2048, multiple_of=32)
    weights: str | None = None

    @field_serializer("weights")
    def _without_its_folder(self, weights: str | None) -> str | None:
        """Store only the file's name, because a bundle is shared and the path may name its maker."""
        return weights and PurePath(weights).name


class YoloAugmentation(Section):
    """Ultralytics' augmentation. `brightness` is the V of its HSV, and mosaics end at `mosaic_until` of the steps."""

    brightness: Share = 0.4
    translate: Share = 0.1
    scale: float = Field(default=0.5, ge=0, lt=1)
    flip_horizontal: Share = 0.5
    flip_vertical: Share = 0
    mosaic: Share = 1
    mosaic_until: Share = 1


class DetectorConfig(Yolo):
    """The detector of the left ventricle.

    `folds` further detectors, each trained without some patients, give those patients' features.
    With none, the features come from the bundle's own detector, and so `risk` does without them.
    """

    training_window: int = Field(default=128, ge=64, le=2048, multiple_of=32)
    slices: Literal["all", "high"] = "all"
    folds: Literal[0] | Annotated[int, Field(ge=2)] = 2
    nms_iou: Share | None = None
    max_detections: PositiveInt = 3
    published_augmentation: YoloAugmentation | None = None
    schedule: DetectorSchedule = DetectorSchedule()


class Cleaning(Yolo):
    """The valid-cavity and open-ring detector, which looks at the crop, and the rules on what it finds.

    `confidences` are those below which a slice is discarded, from which its area counts, and from which it is
    kept. Without them, they are fitted.
    """

    size: int = Field(default=64, ge=64, le=2048, multiple_of=32)
    confidences: tuple[Share, Share, Share] | None = None
    schedule: CleanerSchedule = CleanerSchedule()

    @model_validator(mode="after")
    def _confidences_rise(self) -> Self:
        if self.confidences and list(self.confidences) != sorted(self.confidences):
            raise ValueError("the three confidences must rise")
        return self


class Transformer(Section):
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    width: PositiveInt = 128
    mlp: PositiveInt = 256
    dropout: float = Field(default=0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"the width {self.width} must be a multiple of the {self.heads} heads")
        return self


class Network(Section):
    """A segmenter's architecture: ViTUNeT, or with `transformer: null` the U-Net.

    With `patch` above 1, the first level takes squares of that many pixels a side as its own pixels.
    At each of the `context` coarsest levels, a slice also sees the slices before and after it.
    `slope` is that of the LeakyReLU below 0.
    """

    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 96, 128), min_length=2)
    norm: Literal["batch", "instance"] = "batch"
    transformer: Transformer | None = Transformer()
    patch: Literal[1, 2] = 1
    skips: Literal["concatenate", "add"] = "concatenate"
    context: int = Field(default=0, ge=0)
    slope: Share = 0.01

    @model_validator(mode="after")
    def _context_fits_the_levels(self) -> Self:
        if self.context > len(self.widths):
            raise ValueError(f"context is {self.context}, but there are only {len(self.widths)} levels")
        return self

    @property
    def stride(self) -> int:
        return self.patch * 2 ** (len(self.widths) - 1)


class Loss(Section):
    """The weights of the loss's terms. `outline_share` of the loss takes cavity and trabeculae as one class."""

    outline_share: Share = 0.8
    cross_entropy: NonNegativeFloat = 1
    dice: NonNegativeFloat = 1
    lovasz: NonNegativeFloat = 0
    binary_cross_entropy: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.cross_entropy or self.dice or self.lovasz or self.binary_cross_entropy):
            raise ValueError("at least one term of the loss needs a weight above 0")
        return self


class SegmenterConfig(Section):
    """The segmenters and their training. Each of `networks` is trained in every fold.

    With `quarter_turns`, the only augmentation is a turn by 90°, 180° or 270°, with that chance.
    """

    networks: tuple[Network, ...] = Field(default=(Network(skips="add", context=3, slope=0),), min_length=1)
    views: int = Field(default=1, ge=1, le=8)
    quarter_turns: Share | None = None
    loss: Loss = Loss()
    schedule: SegmenterSchedule = SegmenterSchedule()

    @property
    def sees_stacks(self) -> bool:
        """Whether a slice sees its neighbours. Only then has a stack one crop, with room for the right ventricle."""
        return any(network.context for network in self.networks)


class GateConfig(Section):
    """How the gates are fitted. The threshold on `risk` rejects `catch` of the unreliable masks, out of fold.

    A ventricle is trusted if a range of `widest_ef` points around its EF holds the reference, but for `miss_chance`, or
    for `rv_miss_chance` in the right one. Its EDV's 90% interval must also be within `widest_edv` percent.
    """

    unreliable_dice: Share = 0.8
    catch: float = Field(default=0.9, gt=0, lt=1)
    widest_ef: PositiveFloat = 20
    widest_edv: PositiveFloat = 20
    miss_chance: float = Field(default=0.06, gt=0, lt=1)
    rv_miss_chance: float = Field(default=0.16, gt=0, lt=1)
    damaged_copies: int = Field(default=3, ge=0)
    spoilt_copies: int = Field(default=12, ge=0)
    grid: Literal["published", "small"] = "published"


class DataSource(Section):
    """Where labelled data came from, as the model card states it."""

    name: str = "unnamed data"
    credit: str = "not stated"
    licence: str = "not stated"


class DataSet(DataSource):
    """One of several labelled data sets. `folder` and `groups` are paths under DATA.

    `labels` is a preset's name, or the meaning of each value. With `files`, only the images whose path in the folder
    fits that pattern belong to the set. Sets in one folder share their patients.
    `weight` is how often the segmenter is shown each of its frames.
    """

    folder: str
    labels: str | dict[int, str]
    files: str = "*"
    groups: str | None = None
    test_share: float | None = Field(default=None, ge=0, lt=1)
    weight: PositiveFloat = 1
    other_convention: bool = False


class DataConfig(DataSource):
    sets: tuple[DataSet, ...] = ()
    public: bool = False
    test_share: float = Field(default=0.2, gt=0, lt=1)
    folds: int = Field(default=5, ge=1, le=20)
    phantoms: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _one_set_gives_the_convention(self) -> Self:
        if self.sets and all(data_set.other_convention for data_set in self.sets):
            raise ValueError("every set has other_convention, so none shows how the bundle should draw")
        return self

    @property
    def sources(self) -> tuple[DataSource, ...]:
        return self.sets or (self,)


class Recipe(Section):
    seed: int = Field(default=42, ge=0)
    data: DataConfig = DataConfig()
    enhancement: Enhancement = Enhancement()
    crop: Cropping = Cropping()
    detector: DetectorConfig = DetectorConfig()
    segmenter: SegmenterConfig = SegmenterConfig()
    cleaning: Cleaning = Cleaning()
    gate: GateConfig = GateConfig()

    @model_validator(mode="after")
    def _crop_survives_pooling(self) -> Self:
        for network in self.segmenter.networks:
            stride = network.stride
            if self.crop.size % stride or self.crop.size < 2 * stride:
                raise ValueError(
                    f"with {len(network.widths)} widths, crop.size must be a multiple of {stride} from {2 * stride} up"
                )
        return self


class Choices(Section):
    """The settings of a run that shape its results, beside the bundle.

    `spacing` is in mm across columns, rows and slices, for inputs that carry none.
    """

    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class Curation(Choices):
    """The choices of `curate`. With `folds`, only the first so many of the bundle's folds segment."""

    gate: GateKind = "risk"
    segment_rejected: bool = True
    max_risk: Share | None = None
    folds: PositiveInt | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    phases: Literal["cavity_volume", "cavity_box"] = "cavity_volume"
    all_frames: bool = False

    @model_validator(mode="after")
    def _settings_fit_the_gate(self) -> Self:
        if not self.segment_rejected and self.gate != "published":
            raise ValueError("only the published gate judges before segmenting, so segment_rejected needs it")
        if self.max_risk is not None and self.gate != "risk":
            raise ValueError(f"max_risk is the threshold of the risk gate, not of the {self.gate} one")
        return self


class Comparison(Section):
    """The settings of `cardiqc compare`. Each arm trains the last of `segmenter.networks`, `repeats` times."""

    repeats: PositiveInt = 2
    schedule: SegmenterSchedule = SegmenterSchedule()


class AdaptationSchedule(Schedule):
    steps: PositiveInt = 200
    batch: int = Field(default=16, ge=2)
    rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0
    warm_up: Share = 0.05


class Adaptation(Section):
    """The settings of `train --from`. Each segmenter follows `schedule` twice: without one fold, then with all."""

    schedule: AdaptationSchedule = AdaptationSchedule()

    def schedule_for(self, networks: int) -> Schedule:
        """Return the schedule, with half of the default steps for more networks than the starter's three."""
        if networks <= 3 or "steps" in self.schedule.model_fields_set:
            return self.schedule
        return self.schedule.model_copy(update={"steps": self.schedule.steps // 2})


class Resources(Section):
    """How a job uses the hardware. These change results no more than other hardware would, even on resuming."""

    gpus: int | None = Field(default=None, ge=0)
    actors_per_gpu: int | None = Field(default=None, ge=1, le=32)
    batch: PositiveInt = 12
    gpu_batch: PositiveInt = 256
    compiled: bool = True
    seconds_per_stack: PositiveFloat = 600
    gb_per_stack: PositiveFloat | None = None


class Config(Recipe):
    curate: Curation = Curation()
    compare: Comparison = Comparison()
    adapt: Adaptation = Adaptation()
    resources: Resources = Resources()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
