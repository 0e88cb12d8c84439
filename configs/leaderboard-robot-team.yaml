# Leaderboard: robots whose reports collide. Each minimises its own cost, and all are evaluated on the sum.
env: mtc/RobotTeam-v0
episodes: 1000
seeds: 5
policies:
  random: {}
  fixed: {tune: {trials: 16, rate: {low: 2, high: 10}}}
  # The paper's algorithm: with the step that has a guarantee, tuned, and tuned with the incentives of its section IV-C.
  omd-theory: {use: omd, step_size: null}
  omd:
    tune:
      trials: 60
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-4, high: 30, log: true}
      start_rate: {low: 2, high: 10}
  omd-toll:
    use: omd
    tune:
      trials: 100
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-2, high: 100, log: true}
      start_rate: {low: 2, high: 10}
      toll: {low: 0, high: 1}
  omd-externality:
    use: omd
    externality_weight: 1
    tune:
      trials: 100
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-2, high: 100, log: true}
      start_rate: {low: 2, high: 10}
      externality_weight: {low: 0, high: 3}
  local_toll: {tune: {trials: 40, toll: {low: 1e-2, high: 3, log: true}, mean_weight: {low: 0, high: 1}}}
  follow_last: {tune: {trials: 16, mean_weight: {low: 0, high: 1}}}
  nash: {}
  social_optimum: {}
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
