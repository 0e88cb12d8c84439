import numpy as np
import pytest
from scipy import stats

from baselines.experiments.report import Comparison
from baselines.experiments.report.figures.learning import draw_learning_charts

TINY_PPO = "{steps: 64, n_envs: 4, n_steps: 16, batch_size: 64, n_epochs: 1, checkpoints: 1}"


@pytest.mark.parametrize(("episodes", "curve_episodes"), [(50, 50), (300, 128)])
def test_a_curve_and_the_baselines_are_in_the_verdicts_metric_on_the_first_evaluation_episodes(
    quick, episodes, curve_episodes
):
    quick.run(f"{{env: Guessing-v0, episodes: {episodes}, seeds: 1, policies: {{follow: {{}}, ppo: {TINY_PPO}}}}}")
    comparison = Comparison.load(quick.out)
    agent, baseline = (quick.episodes(policy)["accuracy"][:curve_episodes] for policy in ("ppo", "follow"))
    expected = stats.ttest_1samp(agent, 0).confidence_interval()
    assert comparison.curves[["steps", "metric"]].to_numpy().tolist() == [[0, "accuracy"], [64, "accuracy"]]
    last_point = comparison.curves.iloc[-1][["return", "mean", "low", "high", "episodes"]]
    assert last_point.tolist() == pytest.approx([20 * agent.mean(), agent.mean(), *expected, curve_episodes])

    (chart,) = draw_learning_charts(comparison)
    (axes,) = chart.figure.axes
    assert [line.get_ydata()[-1] for line in axes.lines] == pytest.approx([baseline.mean(), agent.mean()])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Training steps", "Fraction of coins guessed")
    band = axes.collections[0].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == 64, 1]) == pytest.approx(expected)
    assert sorted(path.name for path in (quick.out / "agents/ppo/seed-0").iterdir()) == ["agent.json", "weights.npz"]
