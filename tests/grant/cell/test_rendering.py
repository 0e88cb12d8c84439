import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from mtc_envs.grant import GrantParams, UplinkGrant
from mtc_envs.grant.rendering import CellRenderer, SlotEvents


@pytest.mark.parametrize("cell", [{}, {"n_devices": 130, "deadline": 4}, {"deadline": 1, "ra_delay": 0}])
def test_the_markers_sum_to_the_metrics(cell):
    simulator = UplinkGrant(GrantParams.parse({"horizon": 60, "event_rate": 0.05, **cell}))
    simulator.reset(0)
    renderer = CellRenderer(simulator, 0)
    renderer.record()
    for action in np.random.default_rng(0).uniform(-1, 0.7, (60, simulator.params.n_devices)):
        metrics = simulator.step_single(action)[-1].get("metrics")
        renderer.record()
    marker_counts = {kind: sum(len(getattr(slot, kind)) for slot in renderer.slots) for kind in SlotEvents._fields}
    in_time = sum(len(np.setdiff1d(slot.accessed, slot.missed)) for slot in renderer.slots)
    assert [marker_counts[kind] for kind in ("generated", "wasted", "missed")] == [
        metrics[name] for name in ("arrived", "wasted", "missed")
    ]
    assert marker_counts["granted"] + in_time == metrics["delivered"]
    assert marker_counts["collided"] >= 2 * metrics["collisions"] > 0


def test_a_device_name_is_drawn_as_text():
    trace = pd.DataFrame({"time": [0, 1], "device": [r"$\nosuch$", "b" * 40]})
    env = gym.make("mtc/UplinkGrant-v0", trace=trace, render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step([1, 1])
    assert not np.array_equal(before, env.render())
