name: Rounds to a target, with 20 of 100 skewed clients in a round, and a fifth of them noisy
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 100
  limit: 12000
  partition: dirichlet:0.1
  noisy: 0.2
  rounds: 100
  clients.per_round: 20
  adversarial: null
  aggregation: null
  compression: null
  evaluation: {every: 2, attack: null}
grid:
  method:
    FedAvg: {training.learning_rate: 0.1}
    Nesterov and rotation: {aggregation: {server_optimizer: nesterov}, clients.selection: rotation}
seeds: [0, 1, 2, 3, 4]
