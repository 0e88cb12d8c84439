# With the same K bits, does a learned rule beat the paper's, in accuracy and on the whole field?
env: mtc/AlarmRelay-v0
# The paper's channel, with 100 reports a slot on 15 codes, is so overloaded that a false alarm can raise throughput.
# So the same rules are also evaluated with 25 reports a slot, where it costs some.
test_params: {period: 80}
sweep: {memory: [2, 4, 7, 11]}
episodes: 2000
seeds: 3
policies:
  finite_memory: {}
  # More than four bits do not make the paper's rule more accurate on these signals, and both beliefs agree up to four.
  finite_memory-tuned:
    use: finite_memory
    memory: 4
    blocks: [4, 12]
    tune: {trials: 16, episodes: 4000, blocks: [[1, 16], [2, 16], [3, 16], [4, 12], [5, 16]]}
  latch: {}
  counter: {tune: {trials: 8, episodes: 4000, hops: {low: 1, high: 63, log: true}}}
  bayes: {}
  ppo: {}
