# Leaderboard: the base station, with access barring and a drifting load.
# The devices keep the default blocks and belief. leaderboard-alarm-flood has the paper's rule with those tuned too.
env: mtc/AlarmChannel-v0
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
    memory: 14
    tune: {trials: 20, episodes: 1000, memory: {low: 2, high: 16}}
  infinite_memory: {barring: true}
  hybrid:
    barring: true
    load_smoothing: 0.23
    memory: 14
    reserve_below: 11
    tune: {trials: 28, episodes: 1000, memory: {low: 2, high: 16}, reserve_below: {low: 0, high: 32}}
  genie: {}
  ppo: {steps: 1e7, n_envs: 1024, batch_size: 8192, checkpoints: 0}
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
