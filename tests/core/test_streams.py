import numpy as np
import pytest
from scipy import stats

from mtc_envs.core.compilation import compiled
from mtc_envs.core.streams import (
    derive_seed,
    draw_bernoulli,
    draw_bits,
    draw_integer,
    draw_normal,
    draw_poisson,
    encode_probability,
    episode_key,
    mix_bits,
    stream,
    uniform,
)

LEVEL = 1e-4


@compiled
def fill_draws(out):
    for seed, episode, slot, number, entity in np.ndindex(out.shape):
        out[seed, episode, slot, number, entity] = draw_bits(
            stream(episode_key(np.uint64(seed), episode), slot, number), entity
        )


@compiled
def fill_variates(mean, out):
    for i in range(len(out)):
        bits = draw_bits(np.uint64(1), i)
        out[i, 0], out[i, 1], out[i, 2] = uniform(bits), draw_normal(bits), draw_integer(bits, 15)
        out[i, 3] = draw_poisson(bits, mean) if i < 50_000 else 0


@pytest.fixture(scope="module")
def indexed_draws():
    out = np.empty((16, 16, 16, 8, 16), np.uint64)
    fill_draws(out)
    return out


def draw_variates(n, mean=1.0):
    out = np.empty((n, 4))
    fill_variates(mean, out)
    return out.T


def test_the_mixer_gives_splitmix64s_published_first_output():
    with np.errstate(over="ignore"):
        assert mix_bits(np.uint64(0x9E3779B97F4A7C15)) == draw_bits(np.uint64(0), 0) == 0xE220A8397B1DCDAF


def test_no_two_index_tuples_share_a_draw(indexed_draws):
    assert len(np.unique(indexed_draws)) == indexed_draws.size


@pytest.mark.parametrize("axis", range(5))
@pytest.mark.parametrize("shift", [0, 30, 60])
def test_draws_with_adjacent_indices_are_independent(indexed_draws, axis, shift):
    nibbles = np.moveaxis((indexed_draws >> np.uint64(shift)).astype(np.int64) & 15, axis, 0)
    assert stats.chisquare(np.bincount((16 * nibbles[::2] + nibbles[1::2]).ravel())).pvalue > LEVEL


def test_variates_follow_their_distributions():
    uniforms, normals, codes, _ = draw_variates(4_000_000)
    assert stats.chisquare(np.bincount((uniforms * 1000).astype(int))).pvalue > LEVEL
    assert stats.chisquare(np.bincount(codes.astype(int), minlength=15)).pvalue > LEVEL
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 169), np.inf]
    assert (
        stats.chisquare(np.histogram(normals, edges)[0], len(normals) * np.diff(stats.norm.cdf(edges))).pvalue > LEVEL
    )


@pytest.mark.parametrize("mean", [0.01, 1.0, 7.5, 2000.0, 1e6])
def test_poisson_counts_follow_their_distribution(mean):
    counts = draw_variates(50_000, mean)[3]
    edges = np.r_[-1, np.unique(stats.poisson.ppf(np.linspace(0.01, 0.99, 30), mean)), np.inf] + 0.5
    expected = len(counts) * np.diff(stats.poisson.cdf(edges, mean))
    assert stats.chisquare(np.histogram(counts, edges)[0], expected).pvalue > LEVEL


def test_domains_of_nearby_seeds_lie_far_apart():
    starts = sorted(
        derive_seed(seed, use) for seed in range(50) for use in ("fitting", "tuning", "training", "scoring")
    )
    assert min(np.diff(starts)) > 10**9


def test_a_bernoulli_draw_equals_the_comparison_of_a_uniform_draw():
    for bits in (np.uint64(0), np.uint64(2**64 - 1), *np.random.default_rng(0).integers(0, 2**64, 50, np.uint64)):
        sample = uniform(bits)
        for probability in (0.0, 0.3, 1.0, sample, np.nextafter(sample, 1), np.nextafter(sample, 0)):
            assert draw_bernoulli(bits, encode_probability(probability)) == (sample < probability)
