name: Finding sign-flippers behind the masks
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 6000
  adversarial: null
  evaluation: {attack: null, every: 30}
  secure_aggregation.regroup: every_round
grid:
  partition: [dirichlet:0.3, dirichlet:0.5]
  poison: [null, sign-flip:4:scale=3, sign-flip:4:scale=5, sign-flip:4:scale=10]
seeds: [0, 1, 2, 3, 4]
