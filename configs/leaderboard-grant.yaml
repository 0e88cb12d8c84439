# Leaderboard: fast uplink grants, also scored in a cell with another layout.
env: mtc/UplinkGrant-v0
test_params: {layout_seed: 1}
episodes: 2000
seeds: 5
# A hundred episodes of history are few beside the agent's 15,000, so three of the tuned baselines get 1,000.
policies:
  random_access: {}
  random: {}
  round_robin: {}
  calendar: {}
  # Algorithm 1 as published, and tuned over the event length, which the paper leaves free.
  di-paper: {use: di, rule: paper}
  di-paper-tuned:
    use: di
    rule: paper
    episodes: 1000
    tune: {trials: 12, event_length: {low: 3, high: 256, log: true}}
  di-untuned: {use: di}
  di:
    episodes: 1000
    tune:
      trials: 16
      event_length: {low: 3, high: 256, log: true}
      min_probability: {low: 0, high: 0.7}
      false_discovery_rate: {low: 0.000001, high: 0.999, log: true}
  di-counts: {use: di, rule: counts}
  logistic:
    inverse_penalty: 0.1
    tune: {trials: 12, inverse_penalty: {low: 0.003, high: 3, log: true}, min_probability: {low: 0, high: 0.3}}
  logistic-long:
    use: logistic
    episodes: 1000
    inverse_penalty: 0.05
    tune: {trials: 8, inverse_penalty: {low: 0.002, high: 1, log: true}, min_probability: {low: 0, high: 0.25}}
  # Its settings are the best of 23 trials.
  network: {episodes: 5000, steps: 10000, min_probability: 0.24}
  genie: {}
  auction-q: {use: baselines.grant.q_learning:AuctionQ, steps: 6e6, checkpoints: 0}
  ppo: {steps: 2e6, learning_rate: 2e-3, ent_coef: 0.005, checkpoints: 0}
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
    n_steps: 32
    batch_size: 2048
    n_epochs: 3
    learning_rate: 1e-3
    mean_init: 0
    log_std_init: -1.5
  td3: {steps: 2e5, checkpoints: 0}
