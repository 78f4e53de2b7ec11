# LEAF's FEMNIST, by writer: simulate with --clients 100 --partition natural.
name: femnist
classes: 62
model: {name: cnn-small, input: [1, 28, 28]}
rounds: 200
clients: {per_round: 10, deadline_seconds: 60}
training: {epochs: 1, batch_size: 32, learning_rate: 0.1, momentum: 0.5}
compression: {rank: 10, bits: 5}
secure_aggregation: {group_size: 5}
evaluation: {every: 10, attack: null}
