name: Paper A, Table 2. Five methods on CIFAR-10 alone
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
  adversarial.steps: 3
grid:
  method:
    FedAvg: {adversarial: null, aggregation.rule: mean, aggregation.trim_fraction: null}
    FedAdv: {aggregation.rule: mean, aggregation.trim_fraction: null}
    FedProx: {training.algorithm: fedprox, aggregation.rule: mean, aggregation.trim_fraction: null}
    MOON: {training.algorithm: moon, aggregation.rule: mean, aggregation.trim_fraction: null}
    Paper A: {}
seeds: [0, 1, 2]
