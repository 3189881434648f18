"""Buckets of like length, and the places at which rows in their order are cut into batches."""

import numpy as np

from .._tree.classes import NumPyArray

_WIDTH = 32  # a bucket's lengths differ by at most one part in this many


def buckets_of(lengths: NumPyArray) -> NumPyArray:
    """The bucket of each row. The longest rows are in bucket 0."""
    starts, longest = [0], int(lengths.max())
    while (start := starts[-1] + starts[-1] // _WIDTH + 1) <= longest:
        starts.append(start)
    # NumPy sorts 16 bits by radix, in linear time.
    return (len(starts) - np.searchsorted(starts, lengths, "right")).astype(np.uint16)


def cuts_for(
    lengths: NumPyArray, buckets: NumPyArray, max_tokens: int, max_rows: int, padded: bool
) -> NumPyArray:
    """Each batch's start, and the end of the last. A row counts as the longest of its bucket."""
    counts = np.bincount(buckets)
    ceilings = np.ones(len(counts), np.int64)  # an empty row counts as one token
    np.maximum.at(ceilings, buckets, lengths)
    cuts, start = [], 0
    # What the last batch of the buckets so far has room for.
    free_rows = free_tokens = 0
    for count, ceiling in zip(counts.tolist(), ceilings.tolist(), strict=True):
        added = min(count, free_rows, free_rows if padded else free_tokens // ceiling)
        free_rows, free_tokens = free_rows - added, free_tokens - added * ceiling
        if added < count:
            size = min(max_rows, max_tokens // ceiling)
            cuts.append(np.arange(start + added, start + count, size))
            in_last = (count - added - 1) % size + 1
            free_rows = (size if padded else max_rows) - in_last
            free_tokens = max_tokens - in_last * ceiling
        start += count
    return np.concatenate([*cuts, [start]])
