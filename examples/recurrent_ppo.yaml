# Two kinds of memory: sb3-contrib's LSTM policy, and the last four observations.
env: mtc/RobotTeam-v0
tensorboard: true
policies:
  omd: {}
  lstm:
    use: sb3_contrib:RecurrentPPO
    steps: 3e5
    shared: true
    normalize_reward: true
    algorithm_kwargs: {policy: MlpLstmPolicy, n_steps: 16, batch_size: 512, n_epochs: 2, gamma: 0, learning_rate: 2e-3}
    policy_kwargs: {lstm_hidden_size: 32, net_arch: [32], log_std_init: -1.5}
  stacked: {use: ppo, shared: true, frame_stack: 4}
