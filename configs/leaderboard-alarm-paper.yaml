# Leaderboard: the base station in the paper's own settings: no barring, a constant full load and no false alarms.
env: mtc/AlarmChannel-v0
# The paper leaves the block lengths free, but in this environment they are not a policy's setting. The table is the
# paper's rule at its best K and blocks, 2 and [1, 16]. Every policy can select it as K=2.
params: {barring: false, load_drift: 0, false_alarm_rate: 0, relay_table: data/two-bit-flood.csv}
# A wave that dies out near its root is rare and costs thousands, so a mean needs many episodes.
episodes: 10000
seeds: 5
policies:
  random: {}
  no_learning: {}
  always_reserve: {}
  finite_memory: {memory: 7}
  finite_memory-tuned: {use: finite_memory, memory: 2, tune: {trials: 20, episodes: 1000, memory: {low: 2, high: 16}}}
  infinite_memory: {}
  hybrid:
    memory: 2
    reserve_below: 0
    reserve_every: 16
    tune: {trials: 12, episodes: 4000, reserve_below: [0, 4096], reserve_every: [4, 8, 16, 32, 64, null]}
  genie: {}
  ppo: {checkpoints: 0}
  ppo-plain:
    use: ppo
    features: plain
    shaping: none
    actions: plain
    policy_layers: [64, 64]
    value_layers: [64, 64]
    activation: tanh
    steps: 5e5
    checkpoints: 0
    n_envs: 256
    n_steps: 32
    batch_size: 1024
    n_epochs: 4
    learning_rate: 2e-3
    decay: false
