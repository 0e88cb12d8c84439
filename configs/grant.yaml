# Does PPO give better fast uplink grants than the paper's directed-information predictor, or than its rivals?
env: mtc/UplinkGrant-v0
params: {slot_seconds: 0.001}
episodes: 500
seeds: 1
policies:
  random_access: {}
  random: {}
  round_robin: {}
  calendar: {}
  di: {}
  di-paper: {use: di, rule: paper}
  di-counts: {use: di, rule: counts}
  logistic: {}
  genie: {}
  ppo: {}
