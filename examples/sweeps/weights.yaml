name: Dynamic weights, with 20 of 100 skewed clients in a round, and two fifths of them noisy
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 100
  limit: 12000
  partition: dirichlet:0.1
  noisy: 0.4
  rounds: 40
  training.learning_rate: 0.1
  clients.per_round: 20
  adversarial: null
  aggregation: null
  compression: null
  evaluation: {every: 2, attack: null}
grid:
  weights:
    equal: {}
    by agreement: {aggregation: {weighting: dynamic}}
    by progress: {aggregation: {weighting: dynamic, contribution: progress}}
seeds: [0, 1, 2]
