name: Adaptive compression on Fashion-MNIST, under masks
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
  compression: [null, {density: adaptive}]
seeds: [0, 1, 2]
