# Leaderboard: robots that keep their status fresh on harvested energy.
env: mtc/RobotBattery-v0
episodes: 1000
seeds: 5
policies:
  random: {}
  periodic: {tune: {trials: 20, episodes: 100, period: {low: 2, high: 16}, margin_db: {low: 0, high: 20}}}
  threshold:
    tune:
      trials: 30
      episodes: 100
      threshold: {low: 2, high: 24}
      urgency_exponent: {low: 0, high: 1}
      margin_db: {low: -3, high: 18}
  # The paper's algorithm: with the step that has a guarantee, and tuned in its lazy and its greedy form.
  omd-theory: {use: omd}
  omd:
    step_size: 0.2
    tune:
      trials: 40
      episodes: 100
      step_size: {low: 0.01, high: 10, log: true}
      price: {low: 50, high: 10000, log: true}
      offset: {low: 0, high: 0.1}
      toll: {low: 0, high: 80}
  omd-greedy:
    use: omd
    mirror: euclidean
    lazy: false
    step_size: 1
    tune:
      trials: 40
      episodes: 100
      step_size: {low: 0.05, high: 20, log: true}
      price: {low: 100, high: 30000, log: true}
      offset: {low: 0, high: 0.1}
      toll: {low: 0, high: 80}
  lyapunov: {tune: {trials: 30, episodes: 100, price: {low: 20, high: 600, log: true}, offset: {low: 0, high: 0.2}}}
  # Its defaults are the result of an evolution strategy: 256 trials of 96 tuning episodes each.
  index: {}
  # Likewise, from about 2,650 trials of 96 to 128 episodes.
  priority_index: {}
  hindsight: {}
  ppo: {checkpoints: 0}
  ppo-lyapunov: {use: ppo, actions: lyapunov, ent_coef: 0.002, checkpoints: 0}
  ppo-plain: {use: ppo, actions: plain, features: plain, steps: 5e5, checkpoints: 0}
