# Six sites with folders of photos fine-tune a pretrained network under masks, with no central test set.
version: 1
name: photos
classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
model:
  name: timm/resnet18.a1_in1k
  init: pretrained
  trainable: [layer4.1, head]
images:
  # The network was made for 224. Use that where the photos and the devices allow.
  resize: 96
  augment: [flip]
rounds: 12
training:
  steps: 10
  batch_size: 32
  learning_rate: 0.02
  momentum: 0.5
compression:
  density: 0.2
  bits: 8
secure_aggregation:
  # One sum of six, which may lose a site. That is too few sums for a robust rule.
  group_size: 6
evaluation:
  where: clients
  every: 3
  attack: null
