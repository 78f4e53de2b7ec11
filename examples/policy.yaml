# A site that will give away epsilon 10 a record in all, and only in groups of 4 or more.
version: 1
unit: record
lifetime_epsilon: 10
delta: 1e-5
min_group_size: 4
fixed_cohort: true
secret_seed: true
models: [cnn-small, cnn]
