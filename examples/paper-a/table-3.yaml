name: Paper A, Table 3. The number of steps
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
grid:
  adversarial.steps: [1, 3, 5]
seeds: [0, 1, 2]
