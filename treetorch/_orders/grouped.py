"""The order in which rows of like length share a batch."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from .._arrays.indexing import Positions, as_vector, digest
from .._tree.classes import NumPyArray
from .order import Epoch, Given, Order, Places
from .shuffle import Shuffle

_WIDTH = 32  # a bucket's lengths differ by at most one part in this many


@dataclasses.dataclass(eq=False)
class Grouped(Order):
    """The rows are sorted into narrow buckets, longest first, and cut into batches at `cuts`.

    The cuts suit the longest row of each bucket. So shuffling within the buckets changes the rows
    of the batches, but not their number.
    """

    buckets: NumPyArray
    cuts: NumPyArray
    shuffle: bool
    lengths_digest: str
    budget: dict[str, Any]

    @classmethod
    def of(
        cls,
        lengths: list[NumPyArray],
        batch_size: int | None,
        max_tokens: int | None,
        padded: bool,
        shuffle: bool,
        drop_last: bool,
    ) -> "Grouped":
        """`lengths` has a vector for each field, and the rows are grouped by their sum."""
        total = functools.reduce(np.add, lengths)
        count, buckets = len(total), _buckets_of(total)
        if max_tokens is not None:
            ceilings = _ceilings_of(lengths if padded else [total], buckets)
            cuts = _cuts_for(ceilings, buckets, max_tokens, batch_size or count, padded)
        else:
            size = min(batch_size or count, count + 1)
            kept = count - count % size if drop_last else count
            cuts = np.append(np.arange(0, kept, size), kept)
        budget = {"batch_size": batch_size, "max_tokens": max_tokens, "drop_last": drop_last}
        budget["padded"] = padded or max_tokens is None
        return cls(count, buckets, cuts, shuffle, digest(*lengths), budget)

    def __post_init__(self) -> None:
        # Unshuffled, `drop_last` leaves out the last rows of the data.
        buckets = self.buckets if self.shuffle else self.buckets[: self.length]
        self._sorted = Given(self.rows, torch.from_numpy(np.argsort(buckets, kind="stable")))
        self._bucket_bounds = np.unique(np.append(0, np.bincount(buckets).cumsum()))

    @property
    def length(self) -> int:
        return int(self.cuts[-1])

    @property
    def batch_count(self) -> int:
        return len(self.cuts) - 1

    @property
    def is_random(self) -> bool:
        return self.shuffle

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "lengths": self.lengths_digest, "budget": dict(self.budget)}

    def spans_of(self, batches: NumPyArray) -> tuple[NumPyArray, NumPyArray]:
        return self.cuts[batches], self.cuts[batches + 1]

    def epoch(self, seed: int, number: int) -> Epoch:
        sorted_rows = self._sorted.epoch().rows_at
        if not (self.shuffle and self.batch_count):
            return Epoch(sorted_rows, self.spans_of)
        in_buckets = Shuffle(self._bucket_bounds, "rows", seed, number)
        batches = Shuffle([0, self.batch_count], "batches", seed, number)
        # `drop_last` leaves out rows of any length. For each, this has the kept places before it.
        dropped = np.arange(self.rows - self.length, dtype=np.int64)
        gaps = np.sort(Shuffle([0, self.rows], "dropped", seed, number)(dropped)) - dropped

        def rows_at(places: Places) -> Positions:
            kept = as_vector(places)
            return sorted_rows(in_buckets(kept + gaps.searchsorted(kept, "right")))

        return Epoch(rows_at, lambda numbers: self.spans_of(batches(numbers)))


def _buckets_of(lengths: NumPyArray) -> NumPyArray:
    """The bucket of each row. The longest rows are in bucket 0."""
    starts, longest = [0], int(lengths.max())
    while (start := starts[-1] + starts[-1] // _WIDTH + 1) <= longest:
        starts.append(start)
    # NumPy sorts 16 bits by radix, in linear time.
    return (len(starts) - np.searchsorted(starts, lengths, "right")).astype(np.uint16)


def _ceilings_of(lengths: list[NumPyArray], buckets: NumPyArray) -> NumPyArray:
    """For each bucket, the most tokens that a row takes in a batch that starts there.

    Each field is padded to its own longest row, which may come from any later bucket.
    """
    longest = np.zeros((len(lengths), int(buckets.max()) + 1), np.int64)
    for field, own in zip(longest, lengths, strict=True):
        np.maximum.at(field, buckets, own)
    ceilings: NumPyArray = np.maximum.accumulate(longest[:, ::-1], 1)[:, ::-1].sum(0)
    return ceilings.clip(1)  # an empty row counts as one token


def _cuts_for(
    ceilings: NumPyArray, buckets: NumPyArray, max_tokens: int, max_rows: int, padded: bool
) -> NumPyArray:
    """Each batch's start, and the end of the last. A row counts as its bucket's ceiling."""
    counts = np.bincount(buckets)
    cuts, start = [], 0
    # What the last batch of the buckets so far has room for.
    free_rows = free_tokens = 0
    for count, ceiling in zip(counts.tolist(), ceilings.tolist(), strict=True):
        added = min(count, free_rows, free_rows if padded else free_tokens // ceiling)
        free_rows, free_tokens = free_rows - added, free_tokens - added * ceiling
        if added < count:
            size = min(max_rows, max(max_tokens // ceiling, 1))  # a row fits by itself
            cuts.append(np.arange(start + added, start + count, size))
            in_last = (count - added - 1) % size + 1
            free_rows = (size if padded else max_rows) - in_last
            free_tokens = max_tokens - in_last * ceiling
        start += count
    return np.concatenate([*cuts, [start]])
