name: Rounds to a target on FEMNIST, with unreliable, noisy and slow clients
job: ../femnist.yaml
set:
  clients: 100
  partition: natural
  unreliable: 0.2
  noisy: 0.2
  stragglers: 0.1
  compression: null
  evaluation.every: 2
  training.learning_rate: 0.2
grid:
  method:
    FedAvg: {}
    all three:
      training.learning_rate: 0.1
      aggregation: {weighting: dynamic, server_optimizer: momentum}
      clients.selection: utility
    dynamic weights: {aggregation.weighting: dynamic}
    utility selection: {clients.selection: utility}
    server momentum: {training.learning_rate: 0.1, aggregation.server_optimizer: momentum}
    sharpness 0: {aggregation: {weighting: dynamic, sharpness: 0}}
    sharpness 6: {aggregation: {weighting: dynamic, sharpness: 6}}
    memory 0: {aggregation: {weighting: dynamic, memory: 0}}
seeds: [0, 1, 2]
target: 0.706  # 90% of FedAvg's best in compression-femnist.yaml
