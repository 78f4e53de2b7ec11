name: Low-rank compression under masks, with all 20 clients in every round
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  adversarial: null
  aggregation: null
  evaluation: {attack: null}
grid:
  compression: [null, {rank: 10, bits: 5}]
seeds: [0, 1, 2]
