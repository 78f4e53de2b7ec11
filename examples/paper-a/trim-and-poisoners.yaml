name: Paper A, §4.1 and §4.2.1. The trim b, against each share of poisoners
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
  adversarial.steps: 3
grid:
  b:
    0%: {aggregation.rule: mean, aggregation.trim_fraction: null}
    5%: {}
    10%: {aggregation.trim_fraction: 0.1}
    20%: {aggregation.trim_fraction: 0.2}
  poisoners:
    0%: {}
    5%: {poison: "sign-flip:1"}
    10%: {poison: "sign-flip:2"}
    20%: {poison: "sign-flip:4"}
seeds: [0, 1, 2]
