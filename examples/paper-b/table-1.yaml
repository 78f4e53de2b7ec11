# Give --data LEAF's FEMNIST. results.csv has recall, F1 and AUC. The six networks start from random weights.
# The paper names no unlabelled data, so each writer keeps 100 labels, and NGPA is given the rest of its images.
# Nor does it name a sensitive attribute, so PIRF's two heads are off.
name: Paper B, Table 1. Its method against six networks, on FEMNIST
job: job.yaml
set: {clients: 100, partition: natural, labelled: 100}
grid:
  model:
    ResNet50: {model: {name: torchvision/resnet50, input: [1, 224, 224], batch_norm: group_norm}}
    MobileNetV2: {model: {name: torchvision/mobilenet_v2, input: [1, 224, 224], batch_norm: group_norm}}
    EfficientNet-B0: {model: {name: torchvision/efficientnet_b0, input: [1, 224, 224], batch_norm: group_norm}}
    ViT: {model: {name: torchvision/vit_b_16, input: [1, 224, 224]}}
    Swin-T: {model: {name: torchvision/swin_t, input: [1, 224, 224]}}
    DenseNet121: {model: {name: torchvision/densenet121, input: [1, 224, 224], batch_norm: group_norm}}
    Paper B without DP:
      pirf: {adversary: 0, private_head: 0}
      ngpa: {}
      compression: {density: adaptive}
      secure_aggregation: {group_size: 5}
      aggregation.weighting: dynamic
      clients.selection: utility
    Paper B:
      pirf: {adversary: 0, private_head: 0}
      ngpa: {}
      compression: {density: adaptive}
      secure_aggregation: {group_size: all}
      clients: {per_round: 10, minimum: 10, selection: utility}
      privacy: {unit: client, noise_multiplier: 0.5, clip: 1}
seeds: [0, 1, 2, 3, 4]
