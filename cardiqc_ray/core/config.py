"""Every setting, with its default.

A `Recipe` is what a bundle was trained with, and travels inside it. `Curation` is what a run
may choose for itself. One YAML file holds either or both.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

Share = Annotated[float, Field(ge=0, le=1)]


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


class Cropping(Section):
    """A crop's side is margin · box · (1 + doubt · (1 − confidence)), and at least `floor` times the
    stack's largest box."""

    size: int = Field(default=80, ge=16, le=2048)
    margin: float = Field(default=1.5, ge=1)
    doubt: NonNegativeFloat = 0
    floor: NonNegativeFloat = 1.1


class Schedule(Section):
    steps: PositiveInt
    batch: int = Field(ge=2)
    optimiser: Literal["muon", "adamw", "radam"] = "muon"
    rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.05


class DetectorSchedule(Schedule):
    steps: PositiveInt = 2000
    batch: int = Field(default=16, ge=2)
    rate: PositiveFloat = 0.003


class SegmenterSchedule(Schedule):
    steps: PositiveInt = 6500
    batch: int = Field(default=12, ge=2)
    rate: PositiveFloat = 0.004


class DetectorConfig(Section):
    scale: Literal["n", "s", "m", "l", "x"] = "n"
    size: int = Field(default=160, ge=64, le=2048, multiple_of=32)
    training_window: int = Field(default=128, ge=64, le=2048, multiple_of=32)
    schedule: DetectorSchedule = DetectorSchedule()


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
    """ViTUNeT, or with `transformer: null` the U-Net."""

    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 96, 128), min_length=2)
    norm: Literal["batch", "instance"] = "batch"
    transformer: Transformer | None = Transformer()


class Loss(Section):
    """Weights of the terms. `outline_share` of the loss takes cavity and trabeculae as one class."""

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
    networks: tuple[Network, ...] = Field(default=(Network(),), min_length=1)
    views: int = Field(default=4, ge=2, le=8)
    loss: Loss = Loss()
    schedule: SegmenterSchedule = SegmenterSchedule()


class GateConfig(Section):
    unreliable_dice: Share = 0.8
    damaged_copies: int = Field(default=4, ge=0)


class DataConfig(Section):
    name: str = "unnamed data"
    credit: str = "not stated"
    licence: str = "not stated"
    public: bool = False
    test_share: float = Field(default=0.2, gt=0, lt=1)
    calibration_share: float = Field(default=0.15, gt=0, lt=1)
    phantoms: int = Field(default=0, ge=0)


class Recipe(Section):
    seed: int = Field(default=42, ge=0)
    data: DataConfig = DataConfig()
    enhancement: Enhancement = Enhancement()
    crop: Cropping = Cropping()
    detector: DetectorConfig = DetectorConfig()
    segmenter: SegmenterConfig = SegmenterConfig()
    gate: GateConfig = GateConfig()

    @model_validator(mode="after")
    def _crop_survives_pooling(self) -> Self:
        for network in self.segmenter.networks:
            stride = 2 ** (len(network.widths) - 1)
            if self.crop.size % stride or self.crop.size < 2 * stride:
                raise ValueError(
                    f"with {len(network.widths)} widths, crop.size must be a multiple of {stride} from {2 * stride} up"
                )
        return self


class Curation(Section):
    """`spacing` is in mm across columns, rows and slices, for inputs that carry none."""

    max_risk: Share | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    phases: Literal["cavity_volume", "cavity_box"] = "cavity_volume"
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class Resources(Section):
    """These change a run's speed, and its results no more than other hardware would. A resumed run may change them."""

    gpus: int | None = Field(default=None, ge=0)
    batch: PositiveInt = 32
    seconds_per_stack: PositiveFloat = 600
    gb_per_stack: PositiveFloat | None = None


class Config(Recipe):
    curate: Curation = Curation()
    resources: Resources = Resources()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
