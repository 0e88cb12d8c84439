# With noisy signals, what should a device send in its seven bits?
env: mtc/AlarmRelay-v0
params: {p_detect: 0.7, p_false: 0.1}
episodes: 4000
seeds: 1
policies:
  random: {}
  finite_memory: {}
  # The settings from which leaderboard-relay-noisy starts its search.
  finite_memory-tuned: {use: finite_memory, memory: 5, belief: likelihood, blocks: [5, 16]}
  latch: {}
  counter: {hops: 7}
  bayes: {}
  ppo: {}
