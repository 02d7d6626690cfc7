# The published sizes and hyperparameters, for GPUs.
# It downloads the four named models. timm's Xception isn't on the hub, and without weights learns from scratch.
data: {test_share: 0.15, folds: 5}
locator: null
segmenter:
  size: 128
  # The paper's widths aren't known to us: these are the original U-Net's. residual: false gives the U-Net.
  network: {widths: [64, 128, 256, 512, 1024], transformer: null}
  residual: true
  from_cine: false
  ventricle_above: 0.5
  infarct_above: 0.5
  infarct_above_in_magnitude: 0.5
  clahe: {}
  augmentation: published
  class_weights: [0.10, 0.12, 0.21, 0.30, 0.32]
  dice: 0
  views: 1
  schedule: {optimiser: sgd, rate: 1.0e-4, tenth_every_epochs: 5, batch: 4, epochs: 50, patience: 10, weight_decay: 0, warm_up: 0, decay: 0}
classifiers:
  scenarios: [resnet50, vgg16, xception, inception_resnet_v2, resnet50v2, e1, e2, resnet50+vit, e1+vit, e2+vit]
  arrangements: [serial, parallel]
  ablation: [e2+vit]
  weights:
    resnet50: timm/resnet50.a1_in1k
    vgg16: timm/vgg16.tv_in1k
    inception_resnet_v2: timm/inception_resnet_v2.tf_in1k
    resnet50v2: timm/resnetv2_50.a1h_in1k
  frozen: false
  size: 128
  views: 8
  dense: 1024
  dropout: 0.5
  transformer: {layers: 12, heads: 12, width: 768, mlp: 3072, dropout: 0.1}
  schedule: {optimiser: adam, rate: 1.0e-4, batch: 4, epochs: 100, weight_decay: 0, warm_up: 0, decay: 0}
