# When the robots' reports collide, how much does it cost that each one minimises only its own cost?
env: mtc/RobotTeam-v0
sweep: {collision_window_s: [0.002, 0.01, 0.02, 0.03, 0.04]}
episodes: 200
seeds: 1
policies:
  fixed: {tune: {trials: 12, episodes: 50, rate: {low: 2, high: 12}}}
  omd-theory: {use: omd, step_size: null}
  omd: {step_size: 0.05}
  omd-tuned:
    use: omd
    tune:
      trials: 40
      episodes: 50
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-5, high: 100, log: true}
      start_rate: {low: 2, high: 20}
  omd-externality:
    use: omd
    externality_weight: 1
    lazy: false
    tune:
      trials: 40
      episodes: 50
      mirror: [euclidean, entropic]
      lazy: [true, false]
      step_size: {low: 1e-2, high: 100, log: true}
      start_rate: {low: 2, high: 20}
      externality_weight: {low: 0, high: 3}
  local_toll: {tune: {trials: 16, episodes: 50, toll: {low: 0, high: 2}}}
  follow_last: {}
  nash: {}
  social_optimum: {}
  ppo: {steps: 3e5}
