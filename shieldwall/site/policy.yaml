# This site's policy. It has the last word, whatever a job asks.
# Give it to `shieldwall client run --policy`. It then stays in force until another is given.
version: 1

# The most privacy that this site gives away over all jobs, for each record. A lower epsilon is more private.
# To cap it for each person, write unit: person, and say with `person` in the data's description whose each record is.
# With a cap, every job without differential privacy (DP) is refused.
unit: record
lifetime_epsilon: $epsilon
delta: 1e-5

# With manual, each job waits until someone here has read `shieldwall client jobs`, and run `shieldwall client approve`.
approval: automatic

# Where a group shares its noise, count on none of it from this many members. Each member knows its own share.
min_colluders: 1

# The next two matter if you ever remove the cap, and so allow jobs without DP.
# Be summed only with the same peers from job to job, and only when all of them are there.
fixed_cohort: true
# Shuffle, augment and attack from this site's own randomness, so that nobody can replay a job.
secret_seed: true

# Never send an update that is neither masked nor noised, and change groups only under DP.
allow_unprotected: false
allow_regrouping_without_dp: false
min_group_size: 3

# Answer statistics and evaluate jobs that have no DP. Two of those, over overlapping sites, give one site's figures.
allow_exact_figures: false
# Let the coordinator see this site's scores apart from its group's. Under DP they are noised and charged.
allow_own_figures: false

# Pins. Without them, the coordinator could make up this site's peers. Ask each other site itself, and not the
# coordinator, for what `shieldwall client fingerprint` prints there. Then list them here, in place of null:
#   peers:
#     - the 64 digits and letters from one site
#     - those from the next
peers: null

# The fingerprint of the key holder that this site trusts. Without one, it refuses homomorphic jobs.
keyholder: null

# The only models that this site will train, such as [cnn-small, mlp]. null allows all.
models: null

# The only tasks, built in or installed, such as [classification, survival]. null allows all.
tasks: null

# Where this site's name for a class is not the job's, such as {Sick: ill}.
label_map: null
