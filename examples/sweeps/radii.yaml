# The clients' contrast runs from a quarter to full, so their own radii run from about 0.026 to 0.107.
# The shared radius is the mean of those.
name: Each client's own radius against one shared radius
job: ../reference.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 12000
  partition: dirichlet:0.5
  contrast: 0.25
  evaluation: {attack: {radius: 0.066, samples: 4000}}
grid:
  radius:
    own: {}
    shared: {adversarial: {radius: 0.066, steps: 3}}
seeds: [0, 1, 2]
