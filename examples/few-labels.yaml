# For MNIST, where each site has some 20 labelled images and many without a label. It has no protection.
version: 1
name: few labels
classes: 10
model:
  name: cnn-small
  input: [1, 28, 28]
  activation: relu
images:
  augment: [crop]
rounds: 100
training:
  steps: 3
  batch_size: 20
  learning_rate: 0.1
  momentum: 0.5
  weight_decay: 0.001
  schedule: cosine
aggregation:
  server_optimizer: momentum
  server_momentum: 0.8
ngpa: {}
evaluation:
  attack: null
