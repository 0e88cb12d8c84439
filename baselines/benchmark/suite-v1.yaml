# Version 1 of the suite of `mtc benchmark`. Scores compare only within a version, so any change to a released file
# makes a new version. An environment's id fixes its default parameters and its episodes. docs/benchmark.md has the rules.
version: 1
seed: 0
runs: {full: 5, quick: 3}
environments:
  alarm-channel:
    env: mtc/AlarmChannel-v0
    metric: return
    steps: {full: 8_388_608, quick: 1_048_576}
    episodes: {full: 4000, quick: 1024}
    anchors: {zero: no_learning, one: hybrid, oracle: genie}
    settings:
      no_learning: {barring: true}
      hybrid: {barring: true, load_smoothing: 0.23, memory: 14, reserve_below: 11, reserve_every: null}
  alarm-relay:
    env: mtc/AlarmRelay-v0
    params: {p_detect: 0.7, p_false: 0.1}
    metric: correct
    steps: {full: 16_777_216, quick: 2_097_152}
    episodes: {full: 20_000, quick: 4096}
    anchors: {zero: random, one: counter, oracle: bayes}
    settings:
      counter: {hops: 7}
  grant:
    env: mtc/UplinkGrant-v0
    metric: return
    steps: {full: 8_388_608, quick: 1_048_576}
    episodes: {full: 2000, quick: 512}
    anchors: {zero: random, one: network, oracle: genie}
    tests:
      new-layout: {params: {layout_seed: 1}, zero: random, one: round_robin, oracle: genie}
    settings:
      network: {episodes: 5000, steps: 10000, min_probability: 0.24}
  grant-online:
    env: mtc/UplinkGrantOnline-v0
    metric: return
    steps: {full: 262_144, quick: 32_768}
    episodes: {full: 200, quick: 24}
    anchors: {zero: random, one: network, oracle: genie}
    settings:
      network: {episodes: 128, steps: 10000, rows: 4, min_probability: 0.2}
  random-access:
    env: mtc/RandomAccess-v0
    metric: return
    steps: {full: 1_048_576, quick: 131_072}
    episodes: {full: 500, quick: 128}
    anchors: {zero: random, one: forecast, oracle: genie}
    settings:
      forecast:
        target_rate: 15.5
        backlog_gain: 0.022
        retry_rate: 24
        min_backoff_ms: 8
        max_backoff_ms: 140
        smoothing_rate: 0.5
        min_smoothing_rate: 0.06
        trend_rate: 0.17
        lookahead_steps: 3
        overload_demand: 100
      genie: {target_rate: 15.6, backlog_gain: 0.0308, retry_rate: 25.8, min_backoff_ms: 9, max_backoff_ms: 162}
  robot-energy:
    env: mtc/RobotEnergy-v0
    metric: score
    steps: {full: 2_097_152, quick: 262_144}
    episodes: {full: 1000, quick: 256}
    anchors: {zero: random, one: priced_follow_last, oracle: hindsight}
    tests:
      adversary: {params: {dynamics: adversarial}, zero: random, one: priced_follow_leader, oracle: hindsight}
    settings:
      priced_follow_last: {offset: 1.99, width: 0.911, mean_weight: 0.0283}
      priced_follow_leader: {offset: 2, width: 0.91, mean_weight: 0}
  robot-team:
    env: mtc/RobotTeam-v0
    metric: score
    steps: {full: 2_097_152, quick: 262_144}
    episodes: {full: 1000, quick: 256}
    anchors: {zero: fixed, one: follow_last, oracle: social_optimum}
    settings:
      fixed: {rate: 4.77}
      follow_last: {mean_weight: 0.00933}
  robot-battery:
    env: mtc/RobotBattery-v0
    metric: score
    steps: {full: 524_288, quick: 65_536}
    episodes: {full: 1000, quick: 128}
    anchors: {zero: periodic, one: priority_index, oracle: hindsight}
    settings:
      periodic: {period: 8, margin_db: 10}
      priority_index:
        price: 35
        offset: 0.15
        battery_exponent: 1.8
        harvest_discount: 0.6
        harvest_decay: 1.7
        age_exponent: 1.33
        urgent_gain: 3.1
        bonus: 5
        priority_exponent: 0.55
