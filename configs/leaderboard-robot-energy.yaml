# Leaderboard: the robots' rates and budgets, also evaluated against an adversary.
env: mtc/RobotEnergy-v0
test_params: {dynamics: adversarial}
episodes: 1000
seeds: 5
policies:
  random: {}
  fixed: {tune: {trials: 16, rate: {low: 2, high: 7}}}
  # The paper's algorithm as published, with the step that has a guarantee.
  omd-theory: {use: omd, mirror: entropic}
  omd-theory-euclidean: {use: omd, mirror: euclidean}
  omd-theory-start: {use: omd, mirror: euclidean, tune: {trials: 12, start_rate: {low: 2, high: 7}}}
  # Each form has a search of its own: their best steps lie far apart, and a joint search can settle on the worse form.
  omd:
    mirror: entropic
    tune: {trials: 40, step_size: {low: 1e-3, high: 300, log: true}, start_rate: {low: 2, high: 7}}
  omd-euclidean:
    use: omd
    mirror: euclidean
    tune: {trials: 40, step_size: {low: 1e-3, high: 300, log: true}, start_rate: {low: 2, high: 7}}
  omd-greedy:
    use: omd
    mirror: entropic
    lazy: false
    tune: {trials: 40, step_size: {low: 1e-3, high: 300, log: true}, start_rate: {low: 2, high: 7}}
  omd-greedy-euclidean:
    use: omd
    mirror: euclidean
    lazy: false
    tune: {trials: 40, step_size: {low: 1e-3, high: 300, log: true}, start_rate: {low: 2, high: 7}}
  primal_dual:
    tune:
      trials: 80
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-2, high: 100, log: true}
      dual_step: {low: 1e-3, high: 1, log: true}
  follow_last: {tune: {trials: 24, dual_step: {low: 1e-3, high: 1, log: true}}}
  priced_follow_last:
    tune:
      trials: 60
      offset: {low: -2, high: 8}
      width: {low: 0.1, high: 10, log: true}
      mean_weight: {low: 0, high: 1}
  # Rivals that do not rely on the last slot resembling the next, for the shift.
  primal_dual-theory: {use: primal_dual}
  priced_follow_mean: {use: priced_follow_last, mean_weight: 1}
  priced_follow_leader: {offset: 2, width: 0.91}
  hindsight: {}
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
    n_steps: 32
    n_epochs: 4
    learning_rate: 1e-3
    log_std_init: -1
    gamma: 0.5
    gae_lambda: 0.5
  sac: {steps: 6e4, checkpoints: 0}
