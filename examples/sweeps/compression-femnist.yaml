name: Adaptive compression on FEMNIST, under masks
job: ../femnist.yaml
set: {clients: 100, partition: natural}
grid:
  compression: [null, {density: adaptive}]
seeds: [0, 1, 2]
