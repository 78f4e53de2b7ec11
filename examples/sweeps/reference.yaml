name: The reference job with two sign-flippers
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  poison: sign-flip:2
seeds: [0, 1, 2]
