# Leaderboard: what a device passes on in seven bits, with the paper's signals.
env: mtc/AlarmRelay-v0
episodes: 20000
seeds: 5
policies:
  random: {}
  finite_memory: {}
  finite_memory-tuned:
    use: finite_memory
    # The first trial: the best of a grid over K, both beliefs and the blocks, on episodes that are not scored.
    memory: 4
    belief: any
    blocks: [4, 12]
    tune:
      trials: 28
      episodes: 10000
      memory: {low: 2, high: 7}
      belief: [any, likelihood]
      blocks: [[1, 1], [2, 1], [2, 4], [4, 4], [3, 8], [4, 8], [5, 8], [6, 8], [4, 12], [5, 12], [6, 12],
               [1, 16], [2, 16], [3, 16], [4, 16], [5, 16], [6, 16], [7, 16], [8, 16], [12, 16]]
  latch: {}
  counter: {hops: 6, tune: {trials: 12, episodes: 20000, hops: {low: 1, high: 63, log: true}}}
  bayes: {}
  ppo: {checkpoints: 0}
  ppo-plain:
    use: ppo
    features: plain
    shaping: none
    actions: plain
    policy_layers: [64, 64]
    value_layers: [64, 64]
    activation: tanh
    steps: 7.5e5
    checkpoints: 0
    n_envs: 256
    batch_size: 1024
    n_epochs: 4
    learning_rate: 2e-3
    gae_lambda: 1
    ent_coef: 0
