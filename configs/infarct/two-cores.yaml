# The default segmenters, and classifiers on the cached features of frozen backbones. It downloads the named models.
classifiers:
  scenarios: [resnet50, vgg16, inception_resnet_v2, e1, resnet50+vit, e1+vit]
  ablation: [resnet50]
  weights:
    resnet50: timm/resnet50.a1_in1k
    vgg16: timm/vgg16.tv_in1k
    inception_resnet_v2: timm/inception_resnet_v2.tf_in1k
