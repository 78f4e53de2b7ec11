# Finds the defects in photos of factory parts, at six sites with about 60 photos each.
# docs/operators/tasks.md explains the keys.
name: tiles
task: segmentation
classes: [background, defect]
model: {name: unet, input: [1, 128, 128]}
rounds: 80
# Many local steps matter more than anything else here.
training: {optimizer: adamw, learning_rate: 0.002, batch_size: 4, steps: 32, schedule: cosine}
images: {augment: [flip]}
# Every coordinate is sent, at 8 bits. Sending only some of them costs much Dice in so few rounds.
compression: {bits: 8}
secure_aggregation: {group_size: all}
aggregation: {server_optimizer: momentum, server_momentum: 0.6}
