# On recorded energies and urgencies, which policy sets the rates best? Put your own file's path after `trace`.
# Tuning and training see the earlier 70% of the slots, and evaluation the rest. The example is a simulated episode.
env: mtc/RobotEnergy-v0
params: {trace: data/robot-trace.csv, horizon: 100}
episodes: 200
seeds: 1
policies:
  random: {}
  fixed: {tune: {trials: 12, rate: {low: 2, high: 7}}}
  omd-theory: {use: omd}
  omd:
    tune:
      trials: 48
      mirror: [euclidean, entropic]
      step_size: {low: 1e-3, high: 300, log: true}
      start_rate: {low: 2, high: 7}
  omd-greedy:
    use: omd
    lazy: false
    tune:
      trials: 48
      mirror: [euclidean, entropic]
      step_size: {low: 1e-3, high: 300, log: true}
      start_rate: {low: 2, high: 7}
  primal_dual:
    tune:
      trials: 60
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-2, high: 100, log: true}
      dual_step: {low: 1e-3, high: 1, log: true}
  follow_last-priced: {use: follow_last, tune: {trials: 20, dual_step: {low: 1e-3, high: 1, log: true}}}
  priced_follow_last:
    tune:
      trials: 48
      offset: {low: -2, high: 12}
      width: {low: 0.1, high: 10, log: true}
      mean_weight: {low: 0, high: 1}
  hindsight: {}
  ppo: {}
