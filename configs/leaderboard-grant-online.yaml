# Leaderboard: fast uplink grants, in a new cell in every episode.
env: mtc/UplinkGrantOnline-v0
params: {slot_seconds: 0.001}
episodes: 200
seeds: 5
policies:
  random_access: {}
  round_robin: {}
  calendar:
    tune: {trials: 6, episodes: 24, min_due: {low: 0, high: 0.8}}
  # Algorithm 1 as published, and tuned over its rule and the settings that the paper leaves free.
  di-paper: {use: di, rule: paper}
  di:
    rule: counts
    tune:
      trials: 8
      episodes: 8
      rule: [paper, tested, counts]
      event_length: {low: 3, high: 256, log: true}
      min_probability: {low: 0, high: 0.7}
      refit_interval: [100, 200, 400]
  # The best of eight further trials, beyond those ranges.
  di-frequent: {use: di, rule: counts, refit_interval: 50, event_length: 32, min_probability: 0.3, min_due: 0}
  counts:
    tune: {trials: 12, episodes: 24, min_due: {low: 0, high: 0.8}, min_probability: {low: 0, high: 0.7}}
  logistic-linear: {use: logistic}
  # The settings of these two are the best of about 21 and 11 trials.
  logistic: {products: true, rows: 2, episodes: 12, min_probability: 0.18}
  network: {episodes: 128, steps: 10000, min_probability: 0.2}
  genie: {}
  auction-q: {use: baselines.grant.q_learning:AuctionQ, steps: 1.2e7, checkpoints: 0}
  ppo: {steps: 4e6, checkpoints: 0}
  ppo-plain:
    use: ppo
    features: plain
    shaping: none
    actions: plain
    policy_layers: [64, 64]
    value_layers: [64, 64]
    activation: tanh
    steps: 1e6
    checkpoints: 0
    normalize_observation: false
    log_std_init: -2.3
    ent_coef: 0
    learning_rate: 2e-3
