# Give --data an .npz of 28 × 28 colour images with a `sensitive` array, such as benchmarks/few_samples.py writes.
name: PIRF, and what each part of it does
job:
  classes: 10
  model: {name: cnn-small, input: [3, 28, 28]}
  rounds: 10
  training: {epochs: 1, learning_rate: 0.05, momentum: 0.5}
  aggregation: {server_optimizer: momentum}
  evaluation: {attack: null}
set:
  clients: 10
grid:
  method:
    plain: {}
    PIRF: {pirf: {}}
    without the stochastic factorised embedding: {pirf: {stochastic: false, kl: 0, adversary: 0, private_head: 0}}
    without the disentangled private code: {pirf: {noise: 0, renyi_cap: null, independence: 0}}
seeds: [0, 1, 2, 3, 4]
