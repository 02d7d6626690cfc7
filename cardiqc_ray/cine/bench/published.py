"""The published recipe's sizes."""

from cardiqc_ray.core.config import (
    Cropping,
    DetectorConfig,
    Enhancement,
    Network,
    Recipe,
    SegmenterConfig,
    Transformer,
)

_VITUNET = Network(
    widths=(32, 64, 128, 256, 512, 1024),
    norm="instance",
    transformer=Transformer(layers=12, heads=12, width=768, mlp=3072, dropout=0.1),
)
# As in configs/paper.yaml, which isn't installed with the package.
PUBLISHED = Recipe(
    enhancement=Enhancement(size=800, clip_percentile=100, bilateral_diameter=7, sigma_colour=75),
    crop=Cropping(size=800),
    detector=DetectorConfig(scale="s", size=800),
    segmenter=SegmenterConfig(networks=(_VITUNET,)),
)
