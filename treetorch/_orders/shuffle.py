"""The computed shuffle. Stored states refer to it, so its numbers must never change.

It is a Feistel network. A place is written as a low and a high digit, and each round adds a keyed
hash of one digit to the other, which can be undone and is thus a permutation. The two digits span
a little more than the places, so a result that lies outside goes through the network again.
"""

import hashlib
from typing import Any

import numpy as np

from .._arrays import kernels
from .._tree.classes import NumPyArray

_POWERS_OF_FOUR = 4 ** np.arange(1, 32, dtype=np.int64)


class Shuffle:
    """A permutation that keeps each place within its run, from one of `bounds` up to the next.

    The words of `key` choose it.
    """

    def __init__(self, bounds: NumPyArray | list[int], *key: object) -> None:
        self.bounds = np.asarray(bounds, np.int64)
        # Two places that share a digit get the same hash. With small digits that happens often,
        # and more rounds must make up for it.
        smallest = (self.bounds[1:] - self.bounds[:-1]).min()
        rounds = 6 if smallest > 2**16 else 12 if smallest > 2**8 else 32
        stream = hashlib.shake_256(":".join(map(str, key)).encode()).digest(4 * rounds)
        self.keys = np.frombuffer(stream, "<u4").astype(np.int64)

    def __call__(self, places: NumPyArray) -> NumPyArray:
        shuffled = kernels.shuffle(places, self.bounds, self.keys)
        return self._in_numpy(places) if shuffled is None else shuffled

    def _in_numpy(self, places: NumPyArray) -> NumPyArray:
        bounds, keys = self.bounds, self.keys.astype(np.uint32)
        # With one run, what is known of it is a vector of one entry, which broadcasts.
        runs = bounds.searchsorted(places, "right") - 1 if len(bounds) > 2 else np.zeros(1, int)
        starts, sizes = bounds[runs], bounds[runs + 1] - bounds[runs]
        numbers = _permuted(places - starts, starts, sizes, keys)
        outside = np.flatnonzero(numbers >= sizes)
        while len(outside):
            own = outside if len(runs) > 1 else slice(None)
            numbers[outside] = _permuted(numbers[outside], starts[own], sizes[own], keys)
            outside = outside[numbers[outside] >= sizes[own]]
        shuffled: NumPyArray = numbers + starts
        return shuffled


def _permuted(numbers: Any, starts: Any, sizes: Any, keys: NumPyArray) -> Any:
    """Send the numbers through the network once.

    The start of a run gives it its own permutation.
    """
    bits = _POWERS_OF_FOUR.searchsorted(sizes).astype(np.int64) + 1
    mask, height = (1 << bits) - 1, np.maximum(((sizes - 1) >> bits) + 1, 2)
    low, high, mask, unused_bits, narrow_height, salt = (
        x.astype(np.uint32)
        for x in (numbers & mask, numbers >> bits, mask, 32 - bits, height, starts)
    )
    salt = _hashed(salt)
    for low_key, high_key in keys.reshape(-1, 2):
        low += _hashed(high + (salt + low_key)) >> unused_bits
        low &= mask
        high += (_hashed(low + (salt + high_key)) * height >> 32).astype(np.uint32)
        high = np.minimum(high, high - narrow_height)  # the difference wraps if it is negative
    return high.astype(np.int64) << bits | low


def _hashed(numbers: Any) -> Any:
    """Hash the numbers in place. The highest bits are the best mixed."""
    numbers *= np.uint32(0x85EBCA6B)
    numbers ^= numbers >> np.uint32(16)
    numbers *= np.uint32(0xC2B2AE35)
    return numbers
