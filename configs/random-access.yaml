# The overload scenario of 3GPP TR 37.868 against the number of devices, with 5% of the requests as alarms.
env: mtc/RandomAccess-v0
params: {traffic_model: 2, alarm_fraction: 0.05}
sweep: {n_devices: [1000, 3000, 10000, 20000, 30000, 50000, 100000]}
episodes: 20
seeds: 1
policies:
  no_barring: {}
  static: {barring_factor: 0.5}
  static-0.3: {use: static, barring_factor: 0.3}
  filter: {}
  backlog: {}
  forecast: {}
  genie: {}
