# In cells that it has never seen, does one small network for all devices schedule better than the online predictors?
# This is a short run: leaderboard-grant-online trains for longer and tunes the baselines.
env: mtc/UplinkGrantOnline-v0
params: {slot_seconds: 0.001}
episodes: 20
seeds: 1
policies:
  random_access: {}
  round_robin: {}
  calendar: {}
  di-paper: {use: di, rule: paper}
  di: {}
  counts: {}
  logistic: {products: true, min_probability: 0.2}
  genie: {}
  ppo: {checkpoints: 4}
