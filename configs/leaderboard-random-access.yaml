# Leaderboard: a base station that bars access during a burst of random size, and cannot see collisions.
env: mtc/RandomAccess-v0
# Agents train on the first 20 s, which hold the whole burst. The rest of an episode is an almost idle cell.
randomize: {horizon: [250]}
episodes: 500
seeds: 5
policies:
  random: {}
  no_barring: {}
  static: {barring_factor: 0.5, backoff_ms: 20}
  static-tuned:
    use: static
    barring_factor: 0.3
    tune: {trials: 8, episodes: 100, barring_factor: [0.2, 0.25, 0.3, 0.4], backoff_ms: [10, 20, 40, 80]}
  # The defaults of the next two come from longer searches. These start there, and may find nothing better.
  filter:
    tune: {trials: 8, threshold: {low: 4, high: 10}, slope: {low: 0.06, high: 0.2}}
  backlog:
    tune: {trials: 8, target_rate: {low: 11, high: 17}, backlog_gain: {low: 0.005, high: 0.05}, retry_rate: {low: 10, high: 35}}
  # The agent's features, with no learning. The start is the best of an earlier 24 trials.
  inverse_demand:
    target_load: 0.68
    latest_weight: 1.14
    fast_drop_gain: 7
    slow_drop_gain: 34
    backoff_ms: 40
    tune:
      trials: 8
      episodes: 100
      target_load: {low: 0.6, high: 0.8}
      latest_weight: {low: 0.6, high: 2}
      fast_drop_gain: {low: 2, high: 25, log: true}
      slow_drop_gain: {low: 10, high: 100, log: true}
  # Its defaults are the result of about 235 trials.
  forecast: {}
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
    frame_stack: 1
    steps: 2e5
    checkpoints: 0
  recurrent-ppo:
    use: sb3_contrib:RecurrentPPO
    steps: 1.5e5
    n_envs: 64
    normalize_reward: true
    checkpoints: 0
    features: log_demand
    actions: log_scale
    shaping: throughput
    algorithm_kwargs: {n_steps: 32, batch_size: 512, n_epochs: 2, gamma: 0.8, gae_lambda: 0.8, learning_rate: 3e-3}
    policy_kwargs: {lstm_hidden_size: 32, net_arch: [32], log_std_init: -2}
  dqn: {checkpoints: 0}
