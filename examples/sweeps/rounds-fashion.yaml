name: Rounds to a target on Fashion-MNIST, with unreliable, noisy and slow clients
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  unreliable: 0.2
  noisy: 0.2
  stragglers: 0.1
  rounds: 5
  adversarial: null
  aggregation: null
  compression: null
  evaluation: {every: 1, attack: null}
  training.learning_rate: 0.1
grid:
  method:
    FedAvg: {}
    both: {aggregation: {weighting: dynamic, server_optimizer: momentum}}
    dynamic weights: {aggregation: {weighting: dynamic}}
    server momentum: {aggregation: {server_optimizer: momentum}}
    sharpness 0: {aggregation: {weighting: dynamic, sharpness: 0}}
    sharpness 6: {aggregation: {weighting: dynamic, sharpness: 6}}
    memory 0: {aggregation: {weighting: dynamic, memory: 0}}
seeds: [0, 1, 2]
target: 0.763  # 90% of FedAvg's accuracy in compression-fashion.yaml
