"""The order of rows that are decoded in blocks. Stored states refer to it, so it must never change.

The row groups are shuffled and laid end to end. Each rank has an equal span of that, and shuffles
it buffer by buffer. The ranks still take the places of the epoch in turn: it is the rows at those
places that are chosen to be of each rank's own span. So the order depends on the number of ranks.

Where a run goes on with another number, what is left of the spans is laid end to end, and split
again. A state lists these *splits*.
"""

import dataclasses
import itertools

import numpy as np
import torch

from .._arrays import kernels
from .._arrays.indexing import Positions, as_vector
from .._arrays.segments import by_run, offsets_in_numpy
from .._rows.blocks import Blocks
from .._tree.classes import NumPyArray
from .order import Epoch, Order, Places, Splits
from .shuffle import Shuffle


@dataclasses.dataclass(eq=False)
class Local(Order):
    """The order of rows that are decoded in blocks. `Blocks` explains its fields."""

    bounds: NumPyArray
    costs: NumPyArray
    groups: NumPyArray
    buffer: int
    shuffle: bool
    splits: Splits = ((0, 1),)

    @classmethod
    def of(cls, blocks: Blocks, shuffle: bool) -> "Local":
        blocks.refuse_if_scattered()
        return cls(int(blocks.bounds[-1]), *blocks[:4], shuffle)

    @property
    def is_random(self) -> bool:
        return self.shuffle

    def split(self, earlier: Splits, position: int, world_size: int) -> tuple[Order, Splits]:
        splits = tuple(split for split in earlier if split[0] < position)
        if not splits or splits[-1][1] != world_size:
            splits += ((position, world_size),)
        return dataclasses.replace(self, splits=splits), splits

    def epoch(self, seed: int, number: int) -> Epoch:
        spans = _Spans(self.rows, self.splits)
        shuffled = _Buffers(self, spans.bounds[0], seed, number) if self.shuffle else None

        def rows_at(places: Places) -> Positions:
            laid_out = spans.laid_out(as_vector(places))
            if shuffled is not None:
                return torch.from_numpy(shuffled.rows(laid_out))
            is_run = (np.diff(laid_out) == 1).all()
            return range(laid_out[0], laid_out[-1] + 1) if is_run else torch.from_numpy(laid_out)

        return Epoch(rows_at)


def _shares(count: int, world_size: int) -> NumPyArray:
    """How many of that many places each rank gets, if they take them in turn."""
    return (count + world_size - 1 - np.arange(world_size)) // world_size


class _Spans:
    """Maps the places of an epoch to those among the row groups that were laid end to end."""

    def __init__(self, rows: int, splits: Splits) -> None:
        self._splits = splits
        # For each split, where the span of each rank starts in what was left by then.
        self.bounds = [offsets_in_numpy(_shares(rows - first, size)) for first, size in splits]
        pairs = itertools.pairwise(splits)
        self._done = [_shares(following - first, size) for (first, size), (following, _) in pairs]

    def laid_out(self, places: NumPyArray) -> NumPyArray:
        found, firsts = np.empty_like(places), np.array([first for first, _ in self._splits])
        for split, own in by_run(places, firsts) if len(firsts) > 1 else [(0, slice(None))]:
            first, size = self._splits[split]
            turns = (places[own] - first) // size
            left = self.bounds[split].take(places[own] - first - turns * size) + turns
            for earlier in reversed(range(split)):
                done = self._done[earlier]
                starts = self.bounds[earlier][:-1] - (done.cumsum() - done)
                left += done.cumsum().take(starts.searchsorted(left, "right") - 1)
            found[own] = left
        return found


class _Buffers:
    """The blocks of an epoch in their order. A buffer is some whole ones, within a rank's span."""

    def __init__(self, order: Local, spans: NumPyArray, seed: int, number: int) -> None:
        self._key = ("buffer", seed, number)
        groups = np.append(0, np.diff(order.groups) != 0).cumsum()
        count = int(groups[-1]) + 1
        turns = Shuffle([0, count], "groups", seed, number)(np.arange(count))
        blocks = turns[groups].argsort(kind="stable")
        self._starts = offsets_in_numpy(np.diff(order.bounds)[blocks])[:-1]
        self._shifts = order.bounds[blocks] - self._starts
        # The costs are counted anew from the block in which each span starts.
        before = offsets_in_numpy(order.costs[blocks])[:-1]
        span_starts = spans[spans.searchsorted(self._starts, "right") - 1]
        before -= before[self._starts.searchsorted(span_starts, "right") - 1]
        # Two parts of one row group are never in one buffer, since they are decoded in turn.
        is_first = (np.diff(before // order.buffer) != 0) | (np.diff(groups[blocks]) == 0)
        self._bounds = np.union1d(spans, self._starts[1:][is_first])

    def rows(self, places: NumPyArray) -> NumPyArray:
        first, last = self._bounds.searchsorted([places.min(), places.max()], "right") - 1
        runs = by_run(places, self._bounds[:-1]) if first != last else [(first, slice(None))]
        for buffer, own in runs:
            start, stop = self._bounds[buffer : buffer + 2].tolist()
            places[own] = Shuffle([0, stop - start], *self._key, start)(places[own] - start) + start
        rows: NumPyArray = places + self._shifts.take(kernels.runs_of(places, self._starts))
        return rows
