# Give --data LEAF's FEMNIST. For the paper's other measure, run `shieldwall evaluate --inversion` on a run's model.
name: Paper B, §4.2. Client-level noise, under masks
job: job.yaml
set:
  clients: 100
  partition: natural
  clients.minimum: 10
  secure_aggregation: {group_size: all}
  privacy: {unit: client, clip: 1, delta: 1e-5}
grid:
  privacy.noise_multiplier: [0.5, 1, 1.5, 2]
seeds: [0, 1, 2, 3, 4]
