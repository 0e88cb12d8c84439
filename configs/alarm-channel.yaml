# Can a base station that learns beat the paper's K-bit rule, and plain barring with a reserved code?
env: mtc/AlarmChannel-v0
# The paper leaves the block lengths free, but in this environment they are not a policy's setting. The table is the
# paper's rule at its best K and blocks, 2 and [1, 16]. Every policy can select it as K=2.
params: {relay_table: data/two-bit-flood.csv}
episodes: 1000
seeds: 1
policies:
  random: {}
  no_learning: {}
  always_reserve: {}
  finite_memory: {memory: 7}
  infinite_memory: {}
  # The paper has no barring, but the agent does, so each rule also runs with it.
  no_learning-barring: {use: no_learning, barring: true}
  always_reserve-barring: {use: always_reserve, barring: true}
  finite_memory-barring: {use: finite_memory, memory: 7, barring: true}
  finite_memory-tuned: {use: finite_memory, memory: 2, barring: true, load_smoothing: 0.23}
  infinite_memory-barring: {use: infinite_memory, barring: true}
  hybrid: {memory: 2, barring: true, load_smoothing: 0.23, reserve_below: 4}
  ppo: {}
