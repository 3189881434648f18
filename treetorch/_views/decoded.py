"""Rows that must be decoded before they can be taken, and the few blocks of them that are kept."""

import abc
import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import kernels
from .._arrays.basics import Positions, as_vector
from .._arrays.segments import by_run, offsets_in_numpy
from .._padding.spec import Padding
from .._rows.blocks import Blocks
from .._rows.column import Listed
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf, PaddedLeaf, Question
from .._rows.rows import Rows
from .._rows.selection import Index, rows_at
from .._tree.classes import NumPyArray
from .._tree.structure import Structure
from .shards import pooled
from .view import Recipe, ViewLeaf, ViewRows


class DecodedLeaf(ViewLeaf):
    """Its rows cost too much to be checked beforehand, so an `example` says how they are padded."""

    def __init__(self, count: int, example: object) -> None:
        super().__init__(count)
        self._example = leaf_of(example)
        self.model = leaf_of(self._example.take(rows_at(range(0))))

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        if not isinstance(self._example, Listed):
            return super().padded(padding, range(0))

        def take_padded(index: Index) -> object:
            entries = index.derived(self.take)
            # A batch of empty lists would not tell its dtype.
            padded = Listed(entries + self._example.value).padded(padding)
            return padded.take(rows_at(range(len(entries))))

        is_padded = self._example.padded(padding._replace(length=None)) is not self._example
        return PaddedLeaf(self, padding, take_padded) if is_padded else self


class Cache:
    """The blocks that were used last. The stores of one view share one, so it bounds them all."""

    def __init__(self, stores: Iterable["Store"]) -> None:
        self.lock = threading.RLock()
        self.held: dict[tuple[Store, int], list[Any]] = {}  # the least recently used come first
        self.pools: dict[Store, _Pool] = {}
        # A buffer may end with a whole block, and a window may reach into one more.
        self.capacity = max(x.buffer + 2 * int(x.counts.max(initial=0)) for x in stores)
        _caches.add(self)

    def make_room(self, store: "Store", blocks: list[int]) -> None:
        """For those blocks, which count as used in that order. They are not dropped themselves."""
        wanted = [(store, block) for block in blocks]
        kept = {key: self.held.pop(key) for key in wanted if key in self.held}
        cost = sum(own.counts[block] for own, block in [*self.held, *wanted])
        for own, block in list(self.held):
            if cost > self.capacity:
                cost -= own.counts[block]
                del self.held[own, block]
                self.pools.pop(own, None)
        self.held.update(kept)


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    """The thread that held a lock does not exist in the new process."""
    for cache in _caches:
        cache.lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock_after_fork)


class _Pool(NamedTuple):
    """Some blocks as one set of rows."""

    rows: Rows
    starts: NumPyArray  # of each in the store, after one for the rows that are before them all
    stops: NumPyArray
    shifts: NumPyArray  # from a row's position in the store to that in the pool

    def find(self, wanted: Positions) -> Positions | None:
        if isinstance(wanted, range) and wanted.step == 1:
            first, last = self.starts.searchsorted([wanted[0], wanted[-1]], "right") - 1
            shift = int(self.shifts[first])
            is_held = wanted[0] < self.stops[first] and wanted[-1] < self.stops[last]
            is_whole = is_held and shift == self.shifts[last]
            return range(wanted.start + shift, wanted.stop + shift) if is_whole else None
        rows = as_vector(wanted)
        slots = kernels.runs_of(rows, self.starts)
        is_held = (rows < self.stops.take(slots)).all()
        return torch.from_numpy(rows + self.shifts.take(slots)) if is_held else None


class Store(abc.ABC):
    """Rows in blocks of those `counts`, and what decodes them. `blank` are the leaves of none."""

    # The name and a digest of each file, by which a state knows them again.
    files: list[tuple[str, str]]

    def __init__(self, counts: NumPyArray, buffer: int, blank: Rows) -> None:
        self.counts, self.buffer, self._blank = counts, buffer, blank
        self.bounds = offsets_in_numpy(counts)
        self._cache = Cache([self])

    @abc.abstractmethod
    def decode(self, block: int, places: Iterable[int] | None = None) -> list[Any]:
        """The leaves of that block, or those at `places`."""

    def share_cache(self, stores: Iterable["Store"]) -> None:
        """With those stores, of which it is one."""
        cache = Cache(stores)
        for store in stores:
            store._cache = cache

    def resolved(self, wanted: Positions) -> tuple[Rows, Positions]:
        """Rows in memory that have the wanted ones, and where those are among them."""
        if not len(wanted):
            return self._blank, range(0)
        cache = self._cache
        with cache.lock:
            found = self._in_pool(cache, wanted)
            if found is not None:
                return found
            rows = as_vector(wanted)
            # In the order of their last use, so that a buffer which is done is dropped first.
            numbers = kernels.runs_of(rows, self.bounds[:-1])[::-1]
            distinct, ages = np.unique(numbers, return_index=True)
            if self.counts[distinct].sum() > 2 * cache.capacity:
                return self._block_by_block(rows)
            blocks = distinct[(-ages).argsort()].tolist()
            cache.pools.pop(self, None)
            cache.make_room(self, blocks)
            for block in distinct.tolist():  # the parts of a row group are read in their order
                if (self, block) not in cache.held:
                    cache.held[self, block] = self.decode(block)
            cache.held.update({(self, x): cache.held.pop((self, x)) for x in blocks})
            if not isinstance(wanted, range):  # later batches will want the others too
                blocks = [block for store, block in cache.held if store is self]
            cache.pools[self] = self._pool_of(cache, sorted(blocks))
            found = self._in_pool(cache, wanted)
            assert found is not None
            return found

    def _in_pool(self, cache: Cache, wanted: Positions) -> tuple[Rows, Positions] | None:
        pool = cache.pools.get(self)
        positions = pool and pool.find(wanted)
        return None if pool is None or positions is None else (pool.rows, positions)

    def _pool_of(self, cache: Cache, blocks: list[int]) -> _Pool:
        counts, starts = self.counts[blocks], self.bounds[blocks]
        rows = self._joined([cache.held[self, block] for block in blocks], int(counts.sum()))
        shifts = offsets_in_numpy(counts)[:-1] - starts
        return _Pool(rows, *[np.append(0, x) for x in (starts, starts + counts, shifts)])

    def _joined(self, pieces: list[list[Any]], count: int) -> Rows:
        if len(pieces) == 1:
            return self._blank.like(pieces[0], count)
        return pooled(list(map(list, zip(*pieces, strict=True))), self._blank.structure)[0]

    def _block_by_block(self, rows: NumPyArray) -> tuple[Rows, Positions]:
        """For rows of more blocks than may be held. Only those rows are kept of each."""
        pieces, places = [], np.empty(len(rows), np.int64)
        done = 0
        for block, own in by_run(rows, self.bounds[:-1]):
            values = self._cache.held.get((self, block)) or self.decode(block)
            index = rows_at(torch.from_numpy(rows[own] - self.bounds[block]))
            pieces.append(self._blank.like(values, int(self.counts[block])).take(index))
            places[own], done = np.arange(done, done + len(own)), done + len(own)
        return self._joined(pieces, len(rows)), torch.from_numpy(places)

    def per_row(self, place: int, question: Question, index: Index) -> NumPyArray:
        """A question about one whole block, as `Packs` ask it, decodes that leaf alone."""
        wanted = index.positions(int(self.bounds[-1]))
        if isinstance(wanted, range) and wanted:
            block = int(self.bounds.searchsorted(wanted.start, "right")) - 1
            with self._cache.lock:
                is_whole = wanted == range(*self.bounds[block : block + 2])
                if is_whole and (self, block) not in self._cache.held:
                    leaf = leaf_of(self.decode(block, [place])[0])
                    return leaf.per_row(question, rows_at(range(len(wanted))))
        rows, own = index.derived(self.look_up)
        return rows.leaves[place].per_row(question, own)

    def look_up(self, index: Index) -> tuple[Rows, Index]:
        rows, positions = self.resolved(index.positions(int(self.bounds[-1])))
        return rows, index.at(positions, index.cuts)


class _StoredLeaf(DecodedLeaf):
    def __init__(self, store: Store, place: int, example: object) -> None:
        super().__init__(int(store.bounds[-1]), example)
        self._store, self._place = store, place

    def take(self, index: Index) -> Any:
        rows, own = index.derived(self._store.look_up)
        return rows.leaves[self._place].take(own)

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        return self._store.per_row(self._place, question, index)


class DecodedRows(ViewRows):
    """A loader has the blocks of a whole plan decoded at once, and then reads them as a tree."""

    store: Store

    @classmethod
    def of_store(
        cls, recipe: Recipe, store: Store, groups: NumPyArray, examples: list[Any], tree: Structure
    ) -> Rows:
        leaves: list[Leaf] = [_StoredLeaf(store, *pair) for pair in enumerate(examples)]
        rows: Any = cls.by(recipe, leaves, tree, int(store.bounds[-1]))
        rows.store = store
        rows.blocks = Blocks(store.bounds, store.counts, groups, store.buffer, (store,))
        return rows  # type: ignore[no-any-return]

    def resolved(self, positions: Positions) -> tuple[Rows, Positions]:
        return self.store.resolved(positions)

    def _copy(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        rows, own = self.store.look_up(index)
        return rows.take(own)
