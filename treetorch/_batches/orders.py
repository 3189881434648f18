"""The orders of an epoch. Stored states refer to them, so what they give must never change."""

import hashlib
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import as_positions
from .._arrays.segments import Segments, take_segments
from .._tree.classes import NumPyArray
from .buckets import buckets_of, cuts_for
from .plan import Plan, even_plan
from .shuffling import epoch_generator, epoch_seed, permutation, shuffled


class EpochOrder(Protocol):
    """A row of `length` places, which the ranks take in turn. A batch takes `step` of them."""

    length: int
    step: int
    drop_last: bool  # whether a rank leaves out a last batch of fewer places
    torch_shuffles: int  # that many rows, or 0
    identity: dict[str, Any]  # what a state must agree on

    def plan(self, share: range, seed: int, epoch: int) -> Plan: ...


class RowOrder:
    """Each place is a row: in turn, shuffled, or drawn by `weights`."""

    def __init__(
        self,
        count: int,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        weights: NumPyArray | None = None,
    ) -> None:
        self.length, self.step, self.drop_last = count, batch_size, drop_last
        self.torch_shuffles = count if shuffle and weights is None else 0
        self.identity = _identity(count, shuffle or weights is not None, weights=weights)
        self.thresholds = None
        if weights is not None:
            self.thresholds = np.cumsum(weights / weights.max())
            self.thresholds /= self.thresholds[-1]

    def plan(self, share: range, seed: int, epoch: int) -> Plan:
        if self.thresholds is not None:
            # Unlike torch, PCG64 promises the same numbers in every release.
            bits = np.random.PCG64(epoch_seed(seed, epoch)).random_raw(self.length) >> np.uint64(11)
            drawn = _own(torch.from_numpy(bits * 2.0**-53), share).numpy()
            return even_plan(
                torch.from_numpy(self.thresholds.searchsorted(drawn, "right")), self.step
            )
        if self.torch_shuffles:
            return even_plan(_own(shuffled(self.length, seed, epoch), share), self.step)
        if share.step == 1:
            return even_plan(share, self.step)
        return even_plan(_own(as_positions(range(self.length)), share), self.step)


class GroupedOrder:
    """Each place is a batch of rows of like length.

    The rows are sorted into narrow buckets, longest first, and cut into batches at places that
    suit the longest row of each bucket. So shuffling within the buckets changes the rows of the
    batches, but not their number.
    """

    step, drop_last = 1, False

    def __init__(
        self,
        lengths: NumPyArray,
        batch_size: int | None,
        max_tokens: int | None,
        padded: bool,
        shuffle: bool,
        drop_last: bool,
    ) -> None:
        count = len(lengths)
        self.buckets = buckets_of(lengths)
        if max_tokens is not None:
            self.cuts = cuts_for(lengths, self.buckets, max_tokens, batch_size or count, padded)
        else:
            size = min(batch_size or count, count + 1)
            kept = count - count % size if drop_last else count
            self.cuts = np.append(np.arange(0, kept, size), kept)
        self.length, self.torch_shuffles = len(self.cuts) - 1, count if shuffle else 0
        budget = {"batch_size": batch_size, "max_tokens": max_tokens, "drop_last": drop_last}
        budget["padded"] = padded or max_tokens is None
        self.identity = _identity(count, shuffle, lengths=lengths, budget=budget)

    def plan(self, share: range, seed: int, epoch: int) -> Plan:
        if self.torch_shuffles:
            generator = epoch_generator(seed, epoch)
            rows, batches = (permutation(n, generator) for n in (len(self.buckets), self.length))
        else:
            rows, batches = (as_positions(range(n)) for n in (len(self.buckets), self.length))
        kept = rows.numpy()[: self.cuts[-1]]
        by_length = Segments(kept[np.argsort(self.buckets[kept], kind="stable")], self.cuts)
        own = take_segments(by_length, _own(batches, share))
        return Plan(torch.from_numpy(own.values), own.offsets[:-1].tolist())


def _own(places: Tensor, share: range) -> Tensor:
    """A rank's share of the places. The last may lie past the end, and is then one of the first."""
    own = places[share.start : share.stop : share.step].contiguous()
    if len(own) == len(share):
        return own
    return torch.cat([own, places[share[-1] % len(places), None]])


def _identity(
    count: int,
    shuffle: bool,
    *,
    lengths: NumPyArray | None = None,
    weights: NumPyArray | None = None,
    budget: object = None,
) -> dict[str, Any]:
    digests = {"lengths": _digest(lengths), "weights": _digest(weights)}
    return {"rows": count, "shuffle": shuffle, **digests, "budget": budget}


def _digest(vector: NumPyArray | None) -> str | None:
    if vector is None:
        return None
    little_endian = np.ascontiguousarray(vector, vector.dtype.newbyteorder("<"))
    return hashlib.sha256(little_endian.data).hexdigest()[:16]
