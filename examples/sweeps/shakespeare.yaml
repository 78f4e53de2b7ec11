name: An LSTM on Shakespeare's roles
job: ../shakespeare.yaml
set: {clients: 20, partition: natural}
seeds: [0, 1, 2]
