name: NGPA on MNIST, with 20 labelled and 500 unlabelled images at each of 20 clients
job: ../few-labels.yaml
set:
  data: builtin:mnist
  clients: 20
  limit: 10400
  labelled: 20
grid:
  method:
    # The best settings that were found for it, which are not NGPA's.
    labels alone: {ngpa: null, model.activation: tanh, training.learning_rate: 0.15}
    NGPA: {}
    without label propagation: {ngpa: {propagation: 0, alignment: 0, leakage: 0, entropy: 0}}
seeds: [0, 1, 2, 3, 4]
