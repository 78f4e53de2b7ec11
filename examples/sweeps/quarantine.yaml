name: Finding sign-flippers behind the masks
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  adversarial: null
  evaluation: {attack: null}
  secure_aggregation.regroup: every_round
grid:
  poison: [null, sign-flip:4]
seeds: [0, 1, 2]
