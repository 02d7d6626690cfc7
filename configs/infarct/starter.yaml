# cardiqc infarct train EMIDEC --cine ACDC --config configs/infarct/starter.yaml --out BUNDLE
# The starter bundle: two-cores.yaml with longer schedules, and without a classifier that loses, whose backbones are
# far over 10 MB.
data:
  name: EMIDEC, as 8-bit pictures of 256 × 256 pixels, and the cines of 80 ACDC patients
  credit: "Lalande et al. 2020, and Bernard et al. 2018; each contoured by its experts"
  licence: CC BY-NC-SA 4.0, non-commercial use only
  phantoms: 20
segmenter: {schedule: {steps: 6000}}
locator: {schedule: {steps: 2400}}
classifiers:
  scenarios: [resnet50, vgg16, inception_resnet_v2, e1, resnet50+vit, e1+vit]
  ablation: [resnet50]
  weights:
    resnet50: timm/resnet50.a1_in1k
    vgg16: timm/vgg16.tv_in1k
    inception_resnet_v2: timm/inception_resnet_v2.tf_in1k
  keep: false
