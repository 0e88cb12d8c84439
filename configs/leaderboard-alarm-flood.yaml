# Leaderboard: the base station, with access barring, a drifting load, and the devices' rule tuned.
env: mtc/AlarmChannel-v0
# The paper leaves the block lengths free, but in this environment they are not a policy's setting. The table is the
# paper's rule at its best K and blocks, 2 and [1, 16]. Every policy can select it as K=2.
params: {relay_table: data/two-bit-flood.csv}
episodes: 4000
seeds: 5
policies:
  random: {}
  no_learning: {barring: true}
  always_reserve: {barring: true}
  finite_memory: {memory: 7, barring: true}
  finite_memory-tuned:
    use: finite_memory
    barring: true
    load_smoothing: 0.23
    memory: 2
    tune: {trials: 20, episodes: 1000, memory: {low: 2, high: 16}}
  infinite_memory: {barring: true}
  hybrid:
    barring: true
    load_smoothing: 0.23
    memory: 2
    reserve_below: 4
    tune: {trials: 28, episodes: 1000, memory: {low: 2, high: 16}, reserve_below: {low: 0, high: 32}}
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
