# The published sizes and settings that cardiqc can follow so far: docs/training.md lists the rest.
# At about 300 GFLOP a slice, this needs a GPU.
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
  # 75 epochs of about 1,000 slices.
  schedule: {steps: 18750, batch: 4, optimiser: radam, rate: 0.01, weight_decay: 0.0005}
segmenter:
  networks:
    - widths: [32, 64, 128, 256, 512, 1024]
      norm: instance
      transformer: {layers: 12, heads: 12, width: 768, mlp: 3072, dropout: 0.1}
  loss: {outline_share: 0, cross_entropy: 0, dice: 0, lovasz: 0.6, binary_cross_entropy: 0.4}
  # 100 epochs of about 2,200 slices.
  schedule: {steps: 27500, batch: 8, optimiser: radam, rate: 0.005, weight_decay: 0}
curate:
  phases: cavity_box
resources:
  batch: 2
