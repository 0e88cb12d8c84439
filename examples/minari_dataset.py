"""Record a baseline's episodes as a Minari dataset for offline RL: `python minari_dataset.py`.

It needs the extra `minari`. The dataset goes to ~/.minari/datasets, or to MINARI_DATASETS_PATH if that is set.
"""

import gymnasium as gym
import minari

import baselines
import mtc_envs  # noqa: F401 (registers the environments)

ENV_ID, DATASET_ID, EPISODE_COUNT = "mtc/RobotEnergy-v0", "mtc/robot-energy-omd-v0", 4

policy = baselines.make_policy("omd", ENV_ID)
env = minari.DataCollector(gym.make(ENV_ID, step_info=True), record_infos=True)
for seed in range(EPISODE_COUNT):
    observation, _ = env.reset(seed=seed)
    state, has_ended = None, False
    while not has_ended:
        action, state = policy.predict(observation, state)
        observation, _, terminated, truncated, _ = env.step(action.astype(env.action_space.dtype))
        has_ended = terminated or truncated

dataset = env.create_dataset(DATASET_ID, algorithm_name="omd", description="Online mirror descent on robot energy")
print(f"{dataset.total_episodes} episodes and {dataset.total_steps} steps in {DATASET_ID}")
