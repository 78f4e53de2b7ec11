# The demo's job. The model's input and the classes are set from the data.
version: 1
name: demo
classes: 10
model: {name: mlp, input: [1, 8, 8], hidden: 64}
rounds: 30
seed: 0
clients: {minimum: 12, deadline_seconds: 120}
training: {steps: 2, batch_size: 128, learning_rate: 2.0, schedule: cosine}
adversarial: {radius_scale: 0.1, steps: 3, clean_fraction: 0.2}
compression: {density: 0.5, bits: 8}
secure_aggregation: {scheme: masks, group_size: 3}
aggregation: {rule: trimmed_mean, trim: 1}
privacy: {unit: record, epsilon: 8, delta: 1e-5, clip: 1.0}
evaluation: {every: 1, attack: {radius: 0.05, steps: 20, samples: 1000}}
