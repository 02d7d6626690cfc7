# The published sizes and settings. At about 300 GFLOP a slice and network, this needs GPUs.
data:
  test_share: 0.2
  folds: 5
enhancement:
  size: 800
  clip_percentile: 100
  bilateral_diameter: 7
  sigma_colour: 75
  sigma_space: 75
  clahe_clip: 1.0
  clahe_tiles: 2
crop:
  size: 800
  margin: 1.6
  doubt: 1
  floor: 0
detector:
  scale: s
  size: 800
  training_window: 800
  # The study starts from pretrained weights. Nothing is downloaded, so name yours: docs/training.md says how.
  weights: null
  slices: high
  folds: 5  # Each sees 80% of the patients.
  nms_iou: 0.7
  max_detections: 300
  # Of the published HSV 0.015/0.7/0.4, only the value changes a grey image. Erasing 0.4 is published too, but
  # Ultralytics applies it only to classifiers. There is no mixup or copy-paste.
  published_augmentation:
    brightness: 0.4
    translate: 0.1
    scale: 0.5
    flip_horizontal: 0.5
    flip_vertical: 0
    mosaic: 1.0
    mosaic_until: 0.867  # Off for the last 10 of 75 epochs.
  schedule: &detecting
    epochs: 75
    patience: 100
    batch: 4
    optimiser: radam
    rate: 0.01
    decay: 1
    final: 0.01
    momentum: 0.937
    weight_decay: 0.0005
    warm_up: 0.04  # 3 epochs.
    warm_up_momentum: 0.8
    warm_up_bias_rate: 0.1
segmenter:
  networks:
    - widths: [32, 64, 128, 256, 512, 1024]
      norm: instance
      transformer: null
    - widths: [32, 64, 128, 256, 512, 1024]
      norm: instance
      transformer: {layers: 12, heads: 12, width: 768, mlp: 3072, dropout: 0.1}
  views: 1
  quarter_turns: 0.25
  loss: {outline_share: 0, cross_entropy: 0, dice: 0, lovasz: 0.6, binary_cross_entropy: 0.4}
  schedule: &segmenting
    epochs: 100
    patience: 11
    batch: 8
    optimiser: radam
    rate: 0.005
    warm_up: 0
    decay: 0
    weight_decay: 0
cleaning:
  scale: m
  size: 800
  confidences: [0.775, 0.83, 0.88]
  schedule: *detecting
gate:
  grid: published
compare:
  repeats: 1
  schedule: *segmenting
curate:
  gate: published
  phases: cavity_box
resources:
  batch: 2
