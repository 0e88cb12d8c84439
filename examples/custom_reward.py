"""A reward that also charges for latency. Run it with `mtc run custom_reward.yaml`."""

LATENCY_COST = 0.05  # for each slot that a delivered packet has waited


def compute_reward(info):
    """Each array of the step info has a row for each environment. Return one reward for each."""
    default_reward = info["reward_delivery"] + info["reward_miss"] + info["reward_waste"]
    return default_reward - LATENCY_COST * info["latency"].sum(axis=1)
