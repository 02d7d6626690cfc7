# `cardiqc compare` at a size for two cores. As published, the filter is the gate of five features.
curate:
  gate: published
compare:
  repeats: 2
  schedule: {steps: 350}
