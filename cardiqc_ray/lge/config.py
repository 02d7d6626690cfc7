"""Declares every setting of the infarct commands, with its default."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from cardiqc_ray.core.config import Choices, DataSource, Network, Resources, Schedule, Section, Share, Transformer

Backbone = Literal["resnet50", "vgg16", "xception", "inception_resnet_v2", "resnet50v2"]
Scenario = Backbone | Literal["e1", "e2", "resnet50+vit", "e1+vit", "e2+vit"]
Arrangement = Literal["serial", "parallel"]
# The names of two ways of deciding that need no classifier. The second is the baseline in scores.
SIZE_RULE = "infarct size"
ALWAYS = "always abnormal"


class Clahe(Section):
    clip: PositiveFloat = 2
    tiles: int = Field(default=8, ge=1, le=16)


class InfarctData(DataSource):
    """How the patients are split, and how many `phantoms` are added, each as late enhancement and as a cine."""

    phantoms: int = Field(default=0, ge=0)
    test_share: float = Field(default=0.15, gt=0, lt=1)
    folds: int = Field(default=5, ge=2, le=20)


class UNetSchedule(Schedule):
    steps: PositiveInt = 800
    batch: int = Field(default=12, ge=2)
    rate: PositiveFloat = 0.004


class TissueSchedule(UNetSchedule):
    steps: PositiveInt = 3000
    batch: int = Field(default=18, ge=2)
    rate: PositiveFloat = 0.003


class UNet(Section):
    """The settings that the locator and the segmenter share.

    Where labelled cines are given, the folds' networks start from one that learnt from those for `cine_steps`.
    """

    size: int = Field(ge=16, le=1024)
    network: Network
    residual: bool = False
    schedule: UNetSchedule = UNetSchedule()
    cine_steps: int = Field(default=1200, ge=0)

    @model_validator(mode="after")
    def _size_survives_pooling(self) -> Self:
        stride = self.network.stride
        if self.size % stride or self.size < 2 * stride:
            raise ValueError(f"with these widths, size must be a multiple of {stride} from {2 * stride} up")
        return self


class Locator(UNet):
    """The U-Net that looks for the left ventricle in whole slices.

    Unless `left_only`, it also finds the right one, which shows where the septum is, and tells a cine's frame from
    late enhancement.
    """

    size: int = Field(default=96, ge=16, le=1024)
    network: Network = Network(widths=(16, 32, 48, 64), patch=2, skips="add", transformer=None, slope=0)
    left_only: bool = False


class InfarctSegmenter(UNet):
    """The U-Net that labels the tissues, in a crop of `margin` ventricle diameters or, with no locator, whole slices.

    A pixel is ventricle where that has more than `ventricle_above` of its probability. At a half, walls come out thin.
    A pixel of the myocardium is infarct where that has more than `infarct_above` of its probability.
    A magnitude image hides the faint rim of a scar, so it has a threshold of its own.
    With `from_cine`, training starts from those weights of the cine starter's segmenter that fit.
    """

    size: int = Field(default=64, ge=16, le=1024)
    network: Network = Network(widths=(16, 32, 64, 96), skips="add", transformer=None, context=2, slope=0)
    margin: float = Field(default=1.3, ge=1)
    neighbours: bool = False
    from_cine: bool = True
    clahe: Clahe | None = None
    augmentation: Literal["strong", "published"] = "strong"
    class_weights: tuple[PositiveFloat, ...] = Field(default=(1, 1, 1, 1.5, 1.5), min_length=5, max_length=5)
    dice: NonNegativeFloat = 1
    views: int = Field(default=4, ge=1, le=8)
    ventricle_above: Share = 0.44
    infarct_above: Share = 0.62
    infarct_above_in_magnitude: Share = 0.4
    schedule: TissueSchedule = TissueSchedule()


class ClassifierSchedule(Schedule):
    steps: PositiveInt = 150
    batch: int = Field(default=16, ge=2)
    optimiser: Literal["muon", "adamw", "radam", "adam", "sgd"] = "adamw"
    rate: PositiveFloat = 0.001


class Candidate(Section):
    """One classifier to try. A `serial` one sees the segmented ventricle's crop, and a `parallel` one whole slices."""

    scenario: Scenario
    arrangement: Arrangement
    clahe: bool = True

    @property
    def name(self) -> str:
        return f"{self.scenario} {self.arrangement}{'' if self.clahe else ' without CLAHE'}"

    @property
    def hybrid(self) -> bool:
        return self.scenario.endswith("+vit")

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        match self.scenario:
            case "e1" | "e1+vit":
                return "resnet50", "vgg16"
            case "e2" | "e2+vit":
                return "resnet50", "vgg16", "xception" if self.arrangement == "serial" else "resnet50v2"
            case "resnet50+vit":
                return ("resnet50",)
            case backbone:
                return (backbone,)


class Classifiers(Section):
    """The classifiers to train: every scenario in every arrangement, and those in `ablation` again without CLAHE.

    `weights` names each backbone's pretrained start: a safetensors file, or a model on the Hugging Face hub.
    `frozen` backbones run once for each slice and view, and only what follows them learns.
    With `keep`, the best classifier goes into the bundle even where the infarct's size decides better.
    """

    scenarios: tuple[Scenario, ...] = ()
    arrangements: tuple[Arrangement, ...] = Field(default=("serial", "parallel"), min_length=1)
    ablation: tuple[Scenario, ...] = ()
    weights: dict[Backbone, str] = Field(default_factory=dict)
    frozen: bool = True
    size: int = Field(default=96, ge=32, le=1024)
    clahe: Clahe = Clahe()
    views: int = Field(default=1, ge=1, le=8)
    dense: PositiveInt = 128
    dropout: float = Field(default=0.5, ge=0, lt=1)
    transformer: Transformer = Transformer(layers=1, heads=4, width=64, mlp=128, dropout=0.1)
    schedule: ClassifierSchedule = ClassifierSchedule()
    keep: bool = True

    @property
    def candidates(self) -> list[Candidate]:
        both = [(scenario, True) for scenario in self.scenarios] + [(scenario, False) for scenario in self.ablation]
        return [
            Candidate(scenario=scenario, arrangement=arrangement, clahe=clahe)
            for scenario, clahe in dict.fromkeys(both)
            for arrangement in dict.fromkeys(self.arrangements)
        ]

    @property
    def backbones(self) -> list[Backbone]:
        return sorted({backbone for candidate in self.candidates for backbone in candidate.backbones})

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if unknown := set(self.ablation) - set(self.scenarios):
            raise ValueError(f"the ablation's {min(unknown)} isn't among the scenarios")
        if self.frozen and (unnamed := set(self.backbones) - set(self.weights)):
            raise ValueError(f"a frozen {min(unnamed)} needs pretrained weights: name them, or set frozen to false")
        if "inception_resnet_v2" in self.backbones and self.size < 75:
            raise ValueError("inception_resnet_v2 needs a size of 75 or more")
        return self


class InfarctRecipe(Section):
    """The settings that shape a bundle, and are stored in it.

    A stack whose interval for the infarct's share is wider than `widest_interval` points isn't trusted.
    """

    seed: int = Field(default=42, ge=0)
    data: InfarctData = InfarctData()
    locator: Locator | None = Locator()
    segmenter: InfarctSegmenter = InfarctSegmenter()
    classifiers: Classifiers = Classifiers()
    widest_interval: PositiveFloat = 20


class PredictSettings(Choices):
    """The settings of `infarct predict`."""

    @model_validator(mode="before")
    @classmethod
    def _without_magnitude(cls, given: object) -> object:
        """Drop `magnitude`, which runs up to 0.3.0 have stored. What it asked for is now always done."""
        return {key: value for key, value in given.items() if key != "magnitude"} if isinstance(given, dict) else given


class InfarctConfig(InfarctRecipe):
    predict: PredictSettings = PredictSettings()
    resources: Resources = Resources()

    @property
    def recipe(self) -> InfarctRecipe:
        return InfarctRecipe(**{name: getattr(self, name) for name in InfarctRecipe.model_fields})
