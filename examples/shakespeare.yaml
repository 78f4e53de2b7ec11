# LEAF's Shakespeare, by role: simulate with --clients 20 --partition natural.
name: shakespeare
model: {name: lstm, input: [12], hidden: 128}
rounds: 25
training: {steps: 25, batch_size: 16, learning_rate: 2, momentum: 0.5}
compression: {density: 0.5, bits: 8}
secure_aggregation: {group_size: 5}
aggregation: {server_optimizer: momentum}
evaluation: {every: 5}
