# Every policy is trained, tuned and evaluated on this reward.
env: mtc/UplinkGrant-v0
reward: custom_reward.py:compute_reward
policies:
  round_robin: {}
  di: {}
  ppo: {}
