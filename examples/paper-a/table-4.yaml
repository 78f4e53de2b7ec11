name: Paper A, Table 4. Each part left out
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
grid:
  attack:
    each client's own: {}
    one for all: {adversarial: {radius: 0.0314, steps: 3, step_size: 0.01}}
  rule:
    trimmed mean: {}
    mean: {aggregation.rule: mean, aggregation.trim_fraction: null}
  poison: [null, sign-flip:1]
seeds: [0, 1, 2]
