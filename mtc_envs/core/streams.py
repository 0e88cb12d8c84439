"""Random numbers as hashes of (episode, slot, stream, entity).

A draw depends on those four values and on no earlier draw, so it is the same for all policies and batch sizes:

    key = episode_key(seed, episode)
    fading = stream(key, slot, FADING)
    uniform(draw_bits(fading, device))

The mixer is SplitMix64's (Steele, Lea and Flood, "Fast Splittable Pseudorandom Number Generators").
"""

import hashlib
import math

import numpy as np

from mtc_envs.core.compilation import kernel, subroutine

Bits = np.uint64

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SLOT_STRIDE = np.uint64(0xD1B54A32D192ED03)
_STREAM_STRIDE = np.uint64(0x8CB92BA72F3D8DD7)


def derive_seed(seed: int, *domain: object) -> int:
    """Return a 62-bit seed for one use, such as ``("training", run)``. Two such seeds lie far apart."""
    digest = hashlib.sha256("/".join(map(str, (seed, *domain))).encode()).digest()
    return int.from_bytes(digest[:8]) >> 2


@kernel
def mix_bits(bits: Bits) -> Bits:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def draw_bits(source: Bits, entity: int) -> Bits:
    """Return 64 random bits for one entity of a stream."""
    return mix_bits(np.uint64(source) + np.uint64(entity + 1) * _GOLDEN)


@kernel
def episode_key(seed: Bits, episode: int) -> Bits:
    """Return the key from which all of an episode's draws derive.

    Args:
        seed: The environment's seed.
        episode: The number of episodes since seeding, from 0.

    Returns:
        64 random bits.
    """
    return draw_bits(draw_bits(seed, 0), episode)


@kernel
def stream(key: Bits, slot: int, number: int) -> Bits:
    """Return the source of one kind of draw in one slot.

    Args:
        key: The result of `episode_key`.
        slot: The time step.
        number: A constant for the kind of draw.

    Returns:
        64 random bits, for `uniform` or as the source of `draw_bits`.
    """
    return mix_bits(np.uint64(key) + np.uint64(slot) * _SLOT_STRIDE + np.uint64(number + 1) * _STREAM_STRIDE)


@kernel
def uniform(bits: Bits) -> float:
    """Convert random bits to a number.

    Args:
        bits: 64 random bits, of which the top 53 are used.

    Returns:
        A uniform variate on [0, 1).
    """
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@kernel
def encode_probability(probability: float) -> int:
    """Return the threshold with which `draw_bernoulli` is true with `probability`."""
    return math.ceil(probability * 2.0**53)


@kernel
def draw_bernoulli(bits: Bits, threshold: int | np.int64) -> bool:
    """Return ``uniform(bits) < probability``, exactly, but without the slow conversion of an integer to a float."""
    return bool(np.int64(bits >> np.uint64(11)) < threshold)


@kernel
def draw_integer(bits: Bits, n: int) -> np.int64:
    """Return a uniform integer from 0 to n - 1, from the top 32 bits."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(n)) >> np.uint64(32))


def _compute_ziggurat_edges() -> np.ndarray:
    """Return the edges of 256 equal-area layers under exp(-x²/2) (Marsaglia and Tsang, "The Ziggurat Method")."""
    tail = 3.6541528853610088
    height = math.exp(-(tail**2) / 2)
    area = tail * height + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    edges = [area / height, tail]
    for _ in range(254):
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _compute_ziggurat_edges()


@kernel
def draw_normal(bits: Bits) -> float:
    """Return a standard normal variate."""
    layer = bits & np.uint64(255)
    x = (2 * uniform(bits) - 1) * _EDGES[layer]
    return x if abs(x) < _EDGES[layer + np.uint64(1)] else _draw_normal_by_rejection(bits)


@subroutine
def _draw_normal_by_rejection(bits: Bits) -> float:
    while True:
        layer = np.int64(bits & np.uint64(255))
        outer, inner = _EDGES[layer], _EDGES[layer + 1]
        x = (2 * uniform(bits) - 1) * outer
        if abs(x) < inner:
            return x
        while layer == 0:
            excess = -math.log1p(-uniform(draw_bits(bits, 0))) / inner
            if -2 * math.log1p(-uniform(draw_bits(bits, 1))) > excess**2:
                return math.copysign(inner + excess, x)
            bits = draw_bits(bits, 2)
        bottom, top = math.exp(-(outer**2) / 2), math.exp(-(inner**2) / 2)
        if bottom + uniform(draw_bits(bits, 0)) * (top - bottom) < math.exp(-(x**2) / 2):
            return x
        bits = draw_bits(bits, 1)


@subroutine
def draw_poisson(bits: Bits, mean: float) -> int:
    """Return a Poisson variate with a positive mean, by inversion outwards from the mode: about √mean steps."""
    low = high = int(mean)
    p_low = p_high = math.exp(low * math.log(mean) - mean - math.lgamma(low + 1.0))
    remainder = uniform(bits) - p_low
    while remainder >= 0 and p_high > 1e-30:
        high += 1
        p_high *= mean / high
        remainder -= p_high
        if remainder >= 0 and low > 0:
            p_low *= low / mean
            low -= 1
            remainder -= p_low
            if remainder < 0:
                return low
    return high if remainder < 0 else int(mean)
