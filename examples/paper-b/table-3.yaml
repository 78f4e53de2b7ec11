# Give --data LEAF's FEMNIST. The whole method is table-1.yaml's, without DP. The paper's text also reads its
# three rows as dynamic weights, compression and selection, so those are left out in turn too.
name: Paper B, Table 3. Each part left out, on FEMNIST
job: job.yaml
set:
  clients: 100
  partition: natural
  labelled: 100
  pirf: {adversary: 0, private_head: 0}
  ngpa: {}
  compression: {density: adaptive}
  secure_aggregation: {group_size: 5}
  aggregation.weighting: dynamic
  clients.selection: utility
grid:
  without:
    nothing: {}
    the stochastic factorised embedding: {pirf.stochastic: false, pirf.kl: 0}
    the disentangled private code: {pirf.noise: 0, pirf.renyi_cap: null, pirf.independence: 0}
    label propagation: {ngpa: {propagation: 0, alignment: 0, leakage: 0, entropy: 0}}
    dynamic weights: {aggregation.weighting: uniform}
    compression: {compression: null}
    utility selection: {clients.selection: random}
seeds: [0, 1, 2, 3, 4]
