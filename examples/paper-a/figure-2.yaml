name: Paper A, Figure 2. The number of steps, at each step size
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
grid:
  adversarial.steps: [1, 3, 5]
  adversarial.step_size: [0.005, 0.01, 0.02]
seeds: [0, 1, 2]
