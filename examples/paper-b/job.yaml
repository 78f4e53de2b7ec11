# Paper B's settings (§4.2) on FEMNIST, with none of its methods switched on. The sweeps beside it add those.
version: 1
name: paper-b
classes: 62
model: {name: cnn, input: [1, 28, 28]}
rounds: 200
clients: {per_round: 10}
training:
  epochs: 5
  batch_size: 32
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 0.0005
  schedule: step
  decay_every: 50
  decay_factor: 0.1
evaluation: {every: 2, attack: null}
