# Three steps of 0.01 reach none of these radii. Steps of `auto` reach them all.
name: Paper A, §4.2.1. The radius's scale α
job: ../paper-a-literal.yaml
set:
  data: builtin:cifar10
  clients: 20
  partition: dirichlet:0.5
  adversarial.steps: 3
grid:
  adversarial.radius_scale: [0.5, 1, 1.5]
  adversarial.step_size: [0.01, auto]
seeds: [0, 1, 2]
