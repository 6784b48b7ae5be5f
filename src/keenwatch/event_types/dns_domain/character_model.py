"""A bigram model of the characters in ordinary host names, from a list of English words."""

from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray, FloatArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import pack_strings

_SEPARATOR, _DIGIT, _OTHER = 26, 27, 28  # The symbols after the letters.
_UNIGRAM_WEIGHT = 0.2  # Names join words, so any letter may follow any other.
_DIGIT_COUNT, _OTHER_COUNT = 10, 128


def measure_surprisal(names: pl.Series) -> FloatArray:
    """Return each name's total surprisal in bits.

    >>> ordinary, random = measure_surprisal(pl.Series(["weatherstation", "xq7zkvjw3hbf9p"])) / 14
    >>> bool(ordinary < 4 < 6 < random)
    True
    """
    return _add_surprisal(*pack_strings(names), *_fit_model())


@cache
def _fit_model() -> tuple[AnyArray, FloatArray]:
    """Return the symbol of each byte, and the surprisal of each symbol after each other."""
    symbols = np.full(256, _OTHER)
    symbols[ord("a") : ord("z") + 1] = np.arange(26)
    symbols[ord("0") : ord("9") + 1], symbols[list(b" \n.-_")] = _DIGIT, _SEPARATOR
    text = symbols[list(files(__package__).joinpath("words.txt").read_bytes())]
    counts = np.zeros((_OTHER + 1, _OTHER + 1))
    np.add.at(counts, (text[:-1], text[1:]), 1)
    unigrams = counts.sum(axis=0) + 1
    unigrams[_DIGIT] = 0.1 * len(text)
    counts[_DIGIT, [_DIGIT, _SEPARATOR]] = counts[_OTHER, _OTHER] = 1
    shares = (1 - _UNIGRAM_WEIGHT) * counts / counts.sum(axis=1, keepdims=True)
    shares += _UNIGRAM_WEIGHT * unigrams / unigrams.sum()
    shares[:, [_DIGIT, _OTHER]] /= [_DIGIT_COUNT, _OTHER_COUNT]
    return symbols, -np.log2(shares)


@compile_kernel
def _add_surprisal(
    content: AnyArray, ends: IndexArray, symbols: AnyArray, surprisal: FloatArray
) -> FloatArray:
    totals, start = np.zeros(len(ends)), 0
    for index, end in enumerate(ends):
        previous = _SEPARATOR
        for offset in range(start, end):
            totals[index] += surprisal[previous, symbols[content[offset]]]
            previous = symbols[content[offset]]
        start = end
    return totals
