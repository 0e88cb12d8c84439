# Does PPO set the robots' reporting rates better than online mirror descent, and than its strongest rivals?
# The settings are those that leaderboard-robot-energy chooses on its tuning episodes, rounded.
env: mtc/RobotEnergy-v0
episodes: 500
seeds: 1
policies:
  random: {}
  fixed: {rate: 5}
  omd-theory: {use: omd, mirror: entropic}
  omd: {mirror: entropic, step_size: 0.86, start_rate: 6.2}
  omd-euclidean: {use: omd, mirror: euclidean, step_size: 5.1, start_rate: 5.6}
  omd-greedy: {use: omd, mirror: entropic, lazy: false, step_size: 1.1, start_rate: 6.4}
  primal_dual: {mirror: entropic, lazy: false, step_size: 0.47, dual_step: 0.024}
  follow_last: {}
  follow_last-priced: {use: follow_last, dual_step: 0.035}
  priced_follow_last: {offset: 2, width: 0.91, mean_weight: 0.028}
  priced_follow_mean: {use: priced_follow_last, mean_weight: 1}  # for dynamics other than mobile
  hindsight: {}
  ppo: {}
