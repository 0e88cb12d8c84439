"""How often the 95% intervals contain the true value. `python -m tests.experiments.report.coverage` prints the table.

`fraction` is the fraction of the variance of an agent's mean that its training runs cause.
"""

import numpy as np

from baselines.experiments.report.statistics import Estimate

ARRIVALS, RATE = 20, 0.2


def _draw_run_effects(rng, runs, fraction, other_variance):
    return rng.normal(0, np.sqrt(runs * other_variance * fraction / (1 - fraction)), (runs, 1))


def _simulate_returns(rng, runs, fraction, episodes, shared_effects=0.0):
    """Mean 0: a skewed effect of each episode on this policy, a residual as large, and an effect of each run."""
    values = shared_effects + rng.gamma(4, 0.5, episodes) - 2 + rng.normal(size=(runs, episodes))
    values += _draw_run_effects(rng, runs, fraction, (1 + 1 / runs) / episodes)
    return Estimate.from_ratio(values, np.ones_like(values))


def _simulate_misses(rng, runs, fraction, arrived):
    """Packets missed out of those that arrived, at a rate that varies about RATE by episode and by run."""
    spread = 0.05
    variance = (spread**2 + RATE * (1 - RATE) / ARRIVALS / runs) / len(arrived)
    rates = RATE + rng.normal(0, spread, len(arrived)) + _draw_run_effects(rng, runs, fraction, variance)
    missed = rng.binomial(arrived, rates.clip(0, 1))
    return Estimate.from_ratio(missed, np.broadcast_to(arrived, missed.shape))


def simulate_mean(rng, runs, fraction, episodes):
    return _simulate_returns(rng, runs, fraction, episodes), 0


def simulate_difference_from_a_baseline(rng, runs, fraction, episodes):
    shared_effects = rng.normal(0, 10, episodes)
    return _simulate_returns(rng, runs, fraction, episodes, shared_effects) - _simulate_returns(
        rng, 1, 0, episodes, shared_effects
    ), 0


def simulate_difference_of_two_agents(rng, runs, fraction, episodes):
    shared_effects = rng.normal(0, 10, episodes)
    return _simulate_returns(rng, runs, fraction, episodes, shared_effects) - _simulate_returns(
        rng, runs, fraction, episodes, shared_effects
    ), 0


def simulate_difference_from_a_steadier_agent(rng, runs, fraction, episodes):
    shared_effects = rng.normal(0, 10, episodes)
    return _simulate_returns(rng, runs, fraction, episodes, shared_effects) - _simulate_returns(
        rng, runs, fraction / 2, episodes, shared_effects
    ), 0


def simulate_ratio(rng, runs, fraction, episodes):
    return _simulate_misses(rng, runs, fraction, rng.poisson(rng.gamma(4, ARRIVALS / 4, episodes))), RATE


def simulate_difference_of_ratios(rng, runs, fraction, episodes):
    arrived = rng.poisson(rng.gamma(4, ARRIVALS / 4, episodes))
    return _simulate_misses(rng, runs, fraction, arrived) - _simulate_misses(rng, 1, 0, arrived), 0


QUANTITIES = [
    simulate_mean,
    simulate_difference_from_a_baseline,
    simulate_difference_of_two_agents,
    simulate_difference_from_a_steadier_agent,
    simulate_ratio,
    simulate_difference_of_ratios,
]


def measure_coverage(quantity, runs, fraction, trials, episodes):
    rng = np.random.default_rng([runs, round(100 * fraction), QUANTITIES.index(quantity)])
    hits = 0
    for _ in range(trials):
        estimate, true_value = quantity(rng, runs, fraction, episodes)
        interval = estimate.compute_interval()
        hits += interval.low <= true_value <= interval.high
    return hits / trials


if __name__ == "__main__":
    for quantity in QUANTITIES:
        for runs in (1, 2, 3, 5):
            fractions = (0, 0.2, 0.5, 0.9, 0.99) if runs > 1 else (0,)
            cells = [
                f"{100 * measure_coverage(quantity, runs, fraction, trials=10_000, episodes=500):.1f}"
                for fraction in fractions
            ]
            print(
                f"| {quantity.__name__.removeprefix('simulate_').replace('_', ' ')} | {runs} | {' | '.join(cells)} |",
                flush=True,
            )
