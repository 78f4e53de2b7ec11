# The UCI heart-disease task as FLamby has it: ten columns, and complete rows only. For four sites of 30 to 200 rows.
version: 1
name: heart
classes: [well, ill]
table:
  label: num
  # Wide enough for nearly every adult, and centred near a usual patient. A cholesterol of 0 was not measured.
  columns:
    - {name: age, range: [30, 80]}
    - {name: sex, range: [0, 1]}
    - {name: cp, values: [1, 2, 3, 4]}
    - {name: trestbps, range: [80, 180]}
    - {name: chol, range: [0, 400]}
    - {name: fbs, range: [0, 1]}
    - {name: restecg, range: [0, 2]}
    - {name: thalach, range: [80, 200]}
    - {name: exang, range: [0, 1]}
    - {name: oldpeak, range: [-1, 3]}
model: {name: linear}
rounds: 10
training:
  steps: 1
  # Every row in every step. A larger site then adds less noise for each row.
  batch_size: 1000
  learning_rate: 4
secure_aggregation: {group_size: all}
aggregation: {weighting: samples}
privacy: {unit: record, epsilon: 1, delta: 1e-4, clip: 0.5}
evaluation: {attack: null}
