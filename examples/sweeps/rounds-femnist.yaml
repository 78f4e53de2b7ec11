name: Rounds to a target on FEMNIST, with a fifth of the clients noisy
job: ../femnist.yaml
set:
  clients: 100
  partition: natural
  noisy: 0.2
  compression: null
  aggregation: null
  evaluation.every: 2
grid:
  method:
    FedAvg: {training.learning_rate: 0.2}
    Nesterov and rotation: {training.learning_rate: 0.05, aggregation: {server_optimizer: nesterov}, clients.selection: rotation}
seeds: [0, 1, 2]
