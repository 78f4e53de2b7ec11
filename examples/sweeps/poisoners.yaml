name: Two poisoners of each kind against each rule
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  adversarial: null
  evaluation: {attack: null}
grid:
  poison: [null, sign-flip:2, label-flip:2, noise:2, junk:2, nan:2, alie:2, ipm:2, backdoor:2]
  rule:
    trimmed mean: {}
    median: {aggregation: {rule: median}}
    Multi-Krum: {aggregation: {rule: multi_krum, trim: 1}}
    plain mean: {aggregation: null}
seeds: [0, 1, 2]
