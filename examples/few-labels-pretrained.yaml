# For photos in 10 classes, where each site has a handful of labels and a few hundred photos without one.
version: 1
name: few labels, pretrained
classes: 10
images: {resize: 160}
model:
  name: timm/resnet18.a1_in1k
  init: pretrained
  trainable: head
  normalise_features: true
  zero_head: true
rounds: 30
training: {steps: 3, learning_rate: 0.03}
secure_aggregation: {group_size: 4}
ngpa: {graph: {}}
evaluation: {attack: null}
