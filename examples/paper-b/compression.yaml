# Give --data LEAF's FEMNIST.
name: Paper B, §4.2. Density and bits, under masks
job: job.yaml
set:
  clients: 100
  partition: natural
  secure_aggregation: {group_size: 5}
grid:
  compression.density: [0.1, 0.2, 0.5, 1, adaptive]
  compression.bits: [4, 8, 22]  # at a density of 1, 22 bits is no compression
seeds: [0, 1, 2, 3, 4]
