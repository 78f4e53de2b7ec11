name: NGPA on Fashion-MNIST, with 20 labelled and 500 unlabelled images at each of 20 clients
job: ../few-labels.yaml
set:
  data: builtin:fashion-mnist
  clients: 20
  limit: 10400
  labelled: 20
  rounds: 50
  model.activation: tanh
  images.augment: false
  training: {steps: 4, batch_size: 20, learning_rate: 0.1, momentum: 0.5}
grid:
  method:
    labels alone: {ngpa: null}
    NGPA: {}
seeds: [0, 1, 2, 3, 4]
