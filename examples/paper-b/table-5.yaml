# Give --data LEAF's FEMNIST. Under DP a round's clients form one group, which leaves nothing to weight,
# and the noise is the least that the paper names.
name: Paper B, Table 5. Its method against the baselines
job: job.yaml
set: {clients: 100, partition: natural}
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
