# Runs every step of `cardiqc train` or `cardiqc compare` in about a minute, to check data and installation.
# Its bundle is useless.
data: {phantoms: 1, folds: 2}
enhancement: {size: 96}
crop: {size: 32}
detector:
  size: 64
  training_window: 64
  schedule: {steps: 3, batch: 4}
segmenter:
  networks:
    - widths: [8, 16]
      transformer: null
    - widths: [8, 16]
      transformer: {layers: 1, heads: 2, width: 16, mlp: 16}
      context: 1
  schedule: {steps: 3, batch: 4}
cleaning:
  schedule: {steps: 3, batch: 4}
gate: {damaged_copies: 1, spoilt_copies: 1, grid: small}
adapt:
  schedule: {steps: 3, batch: 4}
compare:
  schedule: {steps: 3, batch: 4}
