"""Sets of indices as arrays of 64-bit words, with the lowest index in the lowest bit."""

import numpy as np

from mtc_envs.core.compilation import kernel
from mtc_envs.core.simd import WORD, count_bits, expand_word, find_lowest_bit

ONE = np.uint64(1)
_INDEX_MASK = 2**32 - 1  # shows the compiler that an index is not negative


def count_words(bit_count: int) -> int:
    """Return the number of words that hold `bit_count` bits."""
    return -(-bit_count // WORD)


@kernel
def expand_bits(word: np.uint64, out: np.ndarray, start: int) -> None:
    """Write the bits of `word` as zeros and ones to ``out[start : start + 64]``, up to the end of `out`."""
    if start + WORD <= len(out):
        expand_word(word, out, start)
    else:
        for offset in range(len(out) - start):
            out[start + offset] = word >> np.uint64(offset) & ONE


@kernel
def pop_bit(word: np.uint64, word_index: int) -> tuple[int, np.uint64]:
    """Return the set's index for the lowest set bit of the word at `word_index`, and the word without that bit."""
    return (word_index * WORD + find_lowest_bit(word)) & _INDEX_MASK, word & (word - ONE)


@kernel
def set_bit(words: np.ndarray, index: int, condition: bool) -> None:
    """Set the bit at `index` if `condition` holds, without a branch."""
    words[np.uint64(index) >> np.uint64(6)] |= np.uint64(condition) << np.uint64(index & 63)


@kernel
def find_next_bit(words: np.ndarray, index: int) -> int:
    """Return the first set bit at or after `index`. There must be one, and a spare word after it."""
    word_index, shift = np.uint64(index) >> np.uint64(6), np.uint64(index & 63)
    while True:
        window = words[word_index] >> shift | words[word_index + ONE] << ONE << (np.uint64(63) - shift)
        if window:
            return index + find_lowest_bit(window)
        word_index, index = word_index + ONE, index + WORD


@kernel
def count_bits_before(words: np.ndarray, index: int) -> int:
    """Return the number of set bits below `index`."""
    total = count_bits(words[index >> 6] & (ONE << np.uint64(index & 63)) - ONE)
    for word_index in range(index >> 6):
        total += count_bits(words[word_index])
    return total


def pack_bits(booleans: np.ndarray, word_count: int) -> np.ndarray:
    """Return the `booleans` along the last axis as `word_count` words."""
    packed = np.zeros((*booleans.shape[:-1], word_count * 8), np.uint8)
    packed[..., : -(-booleans.shape[-1] // 8)] = np.packbits(booleans, axis=-1, bitorder="little")
    return packed.view("<u8")


def unpack_bits(words: np.ndarray, bit_count: int) -> np.ndarray:
    """Return the first `bit_count` bits along the last axis as booleans."""
    return np.unpackbits(words.view(np.uint8), axis=-1, count=bit_count, bitorder="little").view(bool)
