name: Low-rank compression on FEMNIST, under masks, with 10 of 100 clients in a round
job: ../femnist.yaml
set: {clients: 100, partition: natural, evaluation.every: 50}
grid:
  compression: [null, {rank: 10, bits: 5}]
seeds: [0, 1, 2]
