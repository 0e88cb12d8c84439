# A Learner of your own beside the paper's algorithm and Stable-Baselines3's PPO.
env: mtc/RobotTeam-v0
params: {collision_window_s: 0.002}  # few collisions, so a robot's own reward is nearly the team's interest
policies:
  omd: {}
  ppo: {shared: true, features: plain}
  mine: {use: cleanrl_ppo.py:PPO, steps: 1e6, n_envs: 32, shared: true, normalize_reward: true, gamma: 0}
