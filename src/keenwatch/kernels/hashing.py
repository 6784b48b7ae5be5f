"""Stable 64-bit hashes of strings, and hash tables over them.

A hash depends on the string alone, so members share no vocabulary and an unseen string needs no
special case. Stored models contain these hashes: changing a hash function changes the format.
"""

from hashlib import blake2b

import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray, HashArray, IndexArray
from keenwatch.kernels import compile_kernel

NULL_HASH = np.uint64(0)


def hash_string(text: str) -> np.uint64:
    """Return the first eight bytes of BLAKE2b, as a little-endian integer."""
    return np.uint64(int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little"))


def hash_strings(texts: pl.Series) -> HashArray:
    """Return `hash_string` of each value, and `NULL_HASH` for null."""
    ids, first_indices = factorize(texts.hash().to_numpy())  # Polars' hash only deduplicates.
    hashes = [NULL_HASH if t is None else hash_string(t) for t in texts.gather(first_indices)]
    return np.array(hashes, np.uint64).take(ids)


def combine_hashes(left: HashArray, right: HashArray | np.uint64) -> HashArray:
    """Return the hash of each ordered pair, using the finaliser of SplitMix64."""
    mixed = left * np.uint64(0x9E3779B97F4A7C15) + right + np.uint64(1)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@compile_kernel
def factorize(keys: HashArray) -> tuple[IndexArray, IndexArray]:
    """Number uniform hashes by first occurrence. Return each key's id and each id's first index."""
    capacity = 16
    while capacity < 2 * len(keys):
        capacity *= 2
    slots = np.zeros(capacity, np.int32)  # An id plus one; 0 is a free slot.
    ids = np.empty(len(keys), np.int64)
    first_indices = np.empty(len(keys), np.int64)
    id_count = 0
    for index, key in enumerate(keys):
        slot = np.int64(key >> np.uint64(24)) & (capacity - 1)
        while slots[slot] and keys[first_indices[slots[slot] - 1]] != key:
            slot = (slot + 1) & (capacity - 1)
        if not slots[slot]:
            first_indices[id_count] = index
            id_count += 1
            slots[slot] = id_count
        ids[index] = slots[slot] - 1
    return ids, first_indices[:id_count].copy()


def find_hashes(table: HashArray, keys: HashArray) -> IndexArray:
    """Return each key's index in the sorted `table`, or `len(table)` if the key is absent."""
    return _find_hashes(table, keys.ravel()).reshape(keys.shape)


@compile_kernel
def _find_hashes(table: HashArray, keys: HashArray) -> IndexArray:
    """Hashes are uniform, so the leading bits of a key select a bucket of a few entries."""
    bit_count = int(np.log2(len(table) + 2))
    shift = np.uint64(64 - bit_count)
    bucket_starts = np.zeros((1 << bit_count) + 1, np.int64)
    for key in table:
        bucket_starts[np.int64(key >> shift) + 1] += 1
    bucket_starts = np.cumsum(bucket_starts)
    indices = np.full(len(keys), len(table))
    for key_index, key in enumerate(keys):
        bucket = np.int64(key >> shift)
        for table_index in range(bucket_starts[bucket], bucket_starts[bucket + 1]):
            if table[table_index] == key:
                indices[key_index] = table_index
    return indices


def pack_strings(texts: pl.Series) -> tuple[AnyArray, IndexArray]:
    """Return the concatenated UTF-8 bytes of `texts`, and each one's end. Null is empty."""
    content = bytearray(texts.str.join("").cast(pl.Binary).item())
    lengths = texts.str.len_bytes().fill_null(0).to_numpy()
    return np.frombuffer(content, np.uint8), np.cumsum(lengths, dtype=np.int64)


def hash_distinct_strings(texts: pl.Series) -> HashArray:
    """Like `hash_strings`, with a function that stays fast if most values are distinct."""
    return combine_hashes(_hash_bytes(*pack_strings(texts)), NULL_HASH)


@compile_kernel
def _hash_bytes(content: AnyArray, ends: IndexArray) -> HashArray:
    """FNV-1a of each string."""
    hashes, start = np.empty(len(ends), np.uint64), 0
    for index, end in enumerate(ends):
        value = np.uint64(0xCBF29CE484222325)
        for offset in range(start, end):
            value = (value ^ np.uint64(content[offset])) * np.uint64(0x100000001B3)
        hashes[index], start = value, end
    return hashes
