# Can one agent serve every kind of hall, if it trains on all of them and sees enough history to tell them apart?
env: mtc/RobotEnergy-v0
randomize: {dynamics: [mobile, stationary, adversarial]}
tests:
  stationary: {dynamics: stationary}
  adversarial: {dynamics: adversarial}
episodes: 200
seeds: 1
policies:
  omd-theory: {use: omd}
  primal_dual: {lazy: false, step_size: 0.47, dual_step: 0.024}
  priced_follow_last: {offset: 2, width: 0.91}
  priced_follow_mean: {use: priced_follow_last, offset: 2, width: 0.91, mean_weight: 1}
  # The rival with history: it selects the forecast that has been the most accurate.
  priced_follow_leader: {offset: 2, width: 0.91}
  hindsight: {}
  ppo: {frame_stack: 3, policy_layers: [32, 16], steps: 7e5, checkpoints: 4}
