# Give --data LEAF's Reddit. First write the vocabulary beside this file:
#     shieldwall data vocabulary REDDIT --out examples/paper-b/reddit-words.txt
name: Paper B, Table 2. The LSTM on Reddit
job: job.yaml
set:
  clients: 100
  partition: natural
  classes: null
  vocabulary: reddit-words.txt
  model: {name: lstm, input: [10]}
grid:
  method:
    FedAvg: {}
    FedProx: {training.algorithm: fedprox}
    FedNova: {training.algorithm: fednova}
    SCAFFOLD: {training.algorithm: scaffold}
    Paper B without DP:
      compression: {density: adaptive}
      secure_aggregation: {group_size: 5}
      aggregation.weighting: dynamic
      clients.selection: utility
    Paper B:
      compression: {density: adaptive}
      secure_aggregation: {group_size: all}
      clients: {per_round: 10, minimum: 10, selection: utility}
      privacy: {unit: client, noise_multiplier: 0.5, clip: 1}
seeds: [0, 1, 2, 3, 4]
