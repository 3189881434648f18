"""Rows that are decoded a block at a time, so that a loader has to take them in a local order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import kernels
from .._arrays.indexing import Positions, as_vector
from .._arrays.segments import offsets_in_numpy
from .._tree.classes import NumPyArray
from .._tree.errors import BadArgument

_FEW_RUNS = 64  # to decode a block for each of them is no trouble
_BLOCK_IN_MEMORY = 1024  # rows


class Blocks(NamedTuple):
    """A block is a row group of a file, or a part of a large one. A view has its rows in turn."""

    bounds: NumPyArray  # where each starts among the rows of the view, and where the last ends
    costs: NumPyArray  # the rows of the files that are decoded for each
    groups: NumPyArray  # the same number for the parts of one group, which are read in their order
    buffer: int  # the rows of the files that are shuffled together
    stores: tuple[Any, ...] = ()  # what decodes them: see `_views/decoded.py`
    is_scattered: bool = False  # whether the rows of the view are not block by block after all

    @property
    def rows_at_once(self) -> int:
        """How many rows of the view take at most half a buffer, on average."""
        return max(self.buffer * int(self.bounds[-1]) // max(2 * int(self.costs.sum()), 1), 1)

    @property
    def most_in_a_buffer(self) -> int:
        return int(np.sort(self.costs).cumsum().searchsorted(self.buffer)) + 2

    @property
    def files(self) -> list[tuple[str, str]]:
        """The name and the digest of each."""
        return [file for store in self.stores for file in store.files]

    def with_counts(self, counts: NumPyArray) -> "Blocks":
        """The blocks of a view that makes `counts` rows of these blocks."""
        kept = np.flatnonzero(counts)
        bounds = offsets_in_numpy(counts[kept])
        return self._replace(bounds=bounds, costs=self.costs[kept], groups=self.groups[kept])

    def at(self, positions: Positions) -> "Blocks":
        """The blocks of a view of the rows at `positions`."""
        if isinstance(positions, range) and positions.step > 0:
            start, step = positions.start, positions.step
            return self.along(len(positions), lambda rows: rows * step + start)
        numbers = kernels.runs_of(as_vector(positions), self.bounds[:-1])
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        runs, distinct = numbers[starts], np.unique(numbers[starts])
        if len(runs) <= max(2 * len(distinct), _FEW_RUNS):
            blocks = self._replace(costs=self.costs[runs], groups=self.groups[runs])
            return blocks._replace(bounds=np.append(starts, len(numbers)))
        cost = self.costs[distinct].sum(keepdims=True)
        whole = self._replace(bounds=np.array([0, len(numbers)]), costs=cost, groups=runs[:1])
        return whole._replace(is_scattered=self.is_scattered or bool(cost[0] > self.buffer))

    def along(self, count: int, locate: Callable[[Any], Any]) -> "Blocks":
        """The blocks of a view of `count` rows at rising positions, perhaps too many to list."""
        low, high = np.zeros_like(self.bounds), np.full_like(self.bounds, count)
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, count - 1)
            is_before = as_vector(locate(torch.from_numpy(middle))) < self.bounds
            low = np.where(is_open & is_before, middle + 1, low)
            high = np.where(is_open & ~is_before, middle, high)
        return self.with_counts(np.diff(low))

    def reaching(self, further: int) -> "Blocks":
        """The blocks of a view whose rows each need `further` rows after their own."""
        lasts = np.minimum(self.bounds[1:] + further, self.bounds[-1])
        totals = offsets_in_numpy(self.costs)
        return self._replace(costs=totals[self.bounds.searchsorted(lasts)] - totals[:-1])

    def refuse_if_scattered(self) -> None:
        if self.is_scattered:
            raise at_random("positions in this order", "Sort them, or pass a mask.")


def chained_blocks(parts: Sequence[Blocks | None], counts: Sequence[int]) -> Blocks | None:
    """The blocks of views end to end.

    Rows in memory are cut into blocks too, to mix with the rest.
    """
    if not (decoded := [blocks for blocks in parts if blocks is not None]):
        return None
    every = [blocks or _in_memory(count) for blocks, count in zip(parts, counts, strict=True)]
    firsts = offsets_in_numpy(np.array([blocks.groups.max(initial=0) + 1 for blocks in every]))
    return Blocks(
        offsets_in_numpy(np.concatenate([np.diff(blocks.bounds) for blocks in every])),
        np.concatenate([blocks.costs for blocks in every]),
        np.concatenate([x.groups + first for x, first in zip(every, firsts, strict=False)]),
        min(blocks.buffer for blocks in decoded),
        tuple(dict.fromkeys(store for blocks in decoded for store in blocks.stores)),
        any(blocks.is_scattered for blocks in decoded),
    )


def _in_memory(count: int) -> Blocks:
    bounds = np.append(np.arange(0, count, _BLOCK_IN_MEMORY), count)
    return Blocks(bounds, np.diff(bounds), np.arange(len(bounds) - 1), 0)


def at_random(what: str, remedy: str) -> BadArgument:
    return BadArgument(
        ValueError,
        f"{what} would decode the row groups of Parquet files at random, each many times an "
        f"epoch. {remedy}",
    )
