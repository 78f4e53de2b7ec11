# Who is at risk, and how soon, from a table of patients. docs/operators/tasks.md explains it.
name: survival
task: survival
survival: {horizon: 3650, intervals: 4}
table:
  time: days
  event: died
  columns:
    - {name: age, range: [30, 90]}
    - {name: stage, values: [I, II, III, IV]}
model: {name: linear}
rounds: 30
training: {learning_rate: 1, weight_decay: 0.003, batch_size: 32, steps: 10, schedule: cosine}
compression: {density: 0.5}
secure_aggregation: {group_size: all}
aggregation: {weighting: samples}
