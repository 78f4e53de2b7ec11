# For 28 × 28 grey images in 10 classes, and about 20 clients. Every protection but DP is on.
version: 1
name: reference
classes: 10
model:
  name: cnn-small
  input: [1, 28, 28]
rounds: 30
clients:
  minimum: 12
training:
  epochs: 1
  batch_size: 32
  learning_rate: 0.05
  momentum: 0.5
adversarial:
  radius_scale: 0.3
  steps: 3
compression:
  density: 0.2
  bits: 8
secure_aggregation:
  group_size: 4
aggregation:
  rule: trimmed_mean
  trim: 1
evaluation:
  every: 10
  attack: {radius: 0.1, steps: 20, samples: 1000}
