# Paper A's settings as written, for CIFAR-10 and 20 clients. The paper names no network or learning rate.
#
# `job check` warns about the attack: 5 steps of 0.01 reach only 0.05, so a radius of σ (about 0.25)
# never binds, and radius_scale has no effect. Sites must also set allow_unprotected.
version: 1
name: paper-a-literal
classes: 10
model:
  name: resnet20
  input: [3, 32, 32]
images:
  augment: true
rounds: 100
clients:
  minimum: 20
training:
  epochs: 5
  batch_size: 64
  learning_rate: 0.05
adversarial:
  radius_scale: 1
  steps: adaptive  # 1 to 5
  step_size: 0.01
  clean_fraction: 0.2
aggregation:
  rule: trimmed_mean
  trim_fraction: 0.05
  screen: null
evaluation:
  every: 10
  attack: {radius: 0.0314, steps: 20, samples: 1000}
