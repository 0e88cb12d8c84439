# PPO with a network of your own. Add `device: cuda` to train it on a GPU.
env: mtc/RobotTeam-v0
policies:
  omd: {}
  attention:
    use: ppo
    steps: 5e5
    features: plain
    policy_kwargs:
      features_extractor_class: attention.py:Attention
      features_extractor_kwargs: {width: 16}
