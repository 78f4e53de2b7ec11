# For 28 × 28 grey images and a CPU. The network is small, the attack reaches its radius, and all five methods have
# server momentum, which stands in for most of the paper's epochs.
name: Paper A, Table 2. Five methods, scaled down
job:
  classes: 10
  model: {name: cnn-small, input: [1, 28, 28], hidden: 128, activation: relu}
  rounds: 100
  training: {steps: 20, batch_size: 20, learning_rate: 0.03, momentum: 0.5, weight_decay: 0.0005, schedule: cosine}
  adversarial: {radius_scale: 0.33, steps: 2, clean_fraction: 0.5}
  aggregation: {rule: trimmed_mean, trim_fraction: 0.05, screen: null, server_optimizer: momentum, server_momentum: 0.8}
  evaluation: {attack: {radius: 0.1, steps: 20, samples: 10000}}
set:
  data: builtin:mnist
  clients: 20
  partition: dirichlet:0.5
grid:
  method:
    FedAvg: {adversarial: null, aggregation.rule: mean, aggregation.trim_fraction: null}
    FedAdv: {aggregation.rule: mean, aggregation.trim_fraction: null}
    FedProx: {training.algorithm: fedprox, aggregation.rule: mean, aggregation.trim_fraction: null}
    MOON: {training.algorithm: moon, aggregation.rule: mean, aggregation.trim_fraction: null}
    Paper A: {}
seeds: [0, 1, 2]
