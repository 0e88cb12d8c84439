# How fresh can robots keep their status on harvested energy, and how does that depend on the harvest rate?
env: mtc/RobotBattery-v0
sweep: {harvest_mw: [0.25, 0.75, 2]}
episodes: 100
seeds: 1
policies:
  periodic: {tune: {trials: 16, episodes: 32, period: {low: 2, high: 24}, margin_db: {low: 0, high: 20}}}
  threshold: {tune: {trials: 16, episodes: 32, threshold: {low: 2, high: 30}, margin_db: {low: 0, high: 20}}}
  omd:
    step_size: 0.2
    tune: {trials: 20, episodes: 32, price: {low: 30, high: 30000, log: true}, toll: {low: 1, high: 300, log: true}}
  lyapunov: {tune: {trials: 12, episodes: 32, price: {low: 10, high: 1000, log: true}}}
  index: {tune: {trials: 12, episodes: 32, price: {low: 50, high: 5000, log: true}}}
  priority_index: {tune: {trials: 12, episodes: 32, price: {low: 4, high: 400, log: true}}}
  hindsight: {}
  ppo: {steps: 5e5}
