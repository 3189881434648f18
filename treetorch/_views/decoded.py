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
from .._arrays.indexing import Positions, as_vector
from .._arrays.segments import by_run, offsets_in_numpy
from .._padding.spec import Padding
from .._rows.blocks import Blocks
from .._rows.column import Listed
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf, PaddedLeaf, Question
from .._rows.ragged import Segmented
from .._rows.rows import Rows
from .._rows.selection import Index, rows_at
from .._tree.classes import NumPyArray
from .._tree.structure import Structure
from .shards import groups_of, pooled
from .view import Recipe, ViewLeaf, ViewRows


class DecodedLeaf(ViewLeaf):
    """A leaf whose rows cost too much to check beforehand.

    An `example` says how they are padded.
    """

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
    """The blocks that were used last. The stores of one view share one, so it bounds them all.

    It knows a store by a token alone, so that its memory is freed as soon as the view is dropped.
    """

    def __init__(self, stores: Iterable["Store"]) -> None:
        self.lock = threading.RLock()
        self.held: dict[tuple[object, int], Rows] = {}  # the least recently used come first
        self.pools: dict[object, _Pool] = {}
        # A buffer may end with a whole block, and a window may reach into one more.
        self.capacity = max(x.buffer + 2 * int(x.counts.max(initial=0)) for x in stores)
        _caches.add(self)

    def make_room(self, wanted: list[tuple[object, int]], rows: int) -> None:
        """Drop old blocks until the `wanted` ones, which have that many rows, fit.

        Those are spared.
        """
        spared = set(wanted)
        others = [key for key in self.held if key not in spared]
        excess = rows + sum(self.held[key].count for key in others) - self.capacity
        for key in others:
            if excess <= 0:
                break
            excess -= self.held.pop(key).count
            self.pools.pop(key[0], None)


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


def _joined(pieces: list[Rows]) -> Rows:
    return pooled(groups_of(pieces), pieces[0].structure)[0] if pieces[1:] else pieces[0]


class Store(abc.ABC):
    """Rows in blocks of those `counts`, and what decodes them. `blank` are the leaves of none."""

    # The name and a digest of each file, by which a state knows them again.
    files: list[tuple[str, str]]

    def __init__(self, counts: NumPyArray, buffer: int, blank: Rows) -> None:
        self.counts, self.buffer, self._blank = counts, buffer, blank
        self.bounds = offsets_in_numpy(counts)
        self._cache, self._token = Cache([self]), object()
        self._pooled = 0  # the blocks that went into pools since one was made of all

    @abc.abstractmethod
    def decode(self, block: int, places: Iterable[int] | None = None) -> list[Any]:
        """The leaves of that block, or those at `places`."""

    def share_cache(self, stores: Iterable["Store"]) -> None:
        """Give all those stores, of which this is one, a single cache."""
        cache = Cache(stores)
        for store in stores:
            store._cache = cache

    def loaded(self, wanted: Positions) -> tuple[Rows, Positions]:
        """Rows in memory that have the wanted ones, and where those are among them."""
        if not len(wanted):
            return self._blank, range(0)
        cache = self._cache
        with cache.lock:
            if (pool := cache.pools.get(self._token)) and (found := pool.find(wanted)) is not None:
                return pool.rows, found
            rows = as_vector(wanted)
            backwards = kernels.runs_of(rows, self.bounds[:-1])[::-1]
            blocks, ages = np.unique(backwards, return_index=True)
            if self.counts[blocks].sum() > 2 * cache.capacity:
                return self._block_by_block(rows)
            cache.pools.pop(self._token, None)
            del pool  # its blocks may have to make room
            # In the order of their last use, so that a buffer which is done is dropped first.
            self._hold(cache, blocks[(-ages).argsort()].tolist())
            pool = cache.pools[self._token] = self._pool_of(cache, blocks.tolist())
            found = pool.find(wanted)
            assert found is not None
            return pool.rows, found

    def _hold(self, cache: Cache, blocks: list[int]) -> None:
        keys = [(self._token, block) for block in blocks]
        cache.make_room(keys, int(self.counts[blocks].sum()))
        for block in sorted(blocks):  # the parts of a row group are read in their order
            cache.held[self._token, block] = self._rows_of(cache, block)
        cache.held.update({key: cache.held.pop(key) for key in keys})

    def _rows_of(self, cache: Cache, block: int) -> Rows:
        held = cache.held.get((self._token, block))
        return held or self._blank.like(self.decode(block), int(self.counts[block]))

    def _pool_of(self, cache: Cache, blocks: list[int]) -> _Pool:
        """A pool of those blocks, or of all that are held, which serves later batches too.

        That is made once the smaller pools have cost as much.
        """
        self._pooled += len(blocks)
        if self._pooled >= len(cache.held):
            self._pooled, blocks = 0, sorted(n for token, n in cache.held if token is self._token)
        counts, starts = self.counts[blocks], self.bounds[blocks]
        rows = _joined([cache.held[self._token, block] for block in blocks])
        shifts = offsets_in_numpy(counts)[:-1] - starts
        return _Pool(rows, *[np.append(0, x) for x in (starts, starts + counts, shifts)])

    def _block_by_block(self, rows: NumPyArray) -> tuple[Rows, Positions]:
        """`loaded`, for rows of more blocks than may be held. Only those rows are kept of each."""
        pieces, places = [], []
        for block, own in by_run(rows, self.bounds[:-1]):
            index = rows_at(torch.from_numpy(rows[own] - self.bounds[block]))
            pieces.append(self._blank.like(self._rows_of(self._cache, block).take(index), len(own)))
            places.append(own)
        return _joined(pieces), torch.from_numpy(np.concatenate(places).argsort())

    def per_row(self, place: int, question: Question, index: Index) -> NumPyArray:
        """A question about one whole block, as `Packs` ask it, decodes that leaf alone."""
        wanted = index.positions(int(self.bounds[-1]))
        if isinstance(wanted, range) and wanted:
            block = int(self.bounds.searchsorted(wanted.start, "right")) - 1
            with self._cache.lock:
                is_whole = wanted == range(*self.bounds[block : block + 2])
                if is_whole and (self._token, block) not in self._cache.held:
                    leaf = leaf_of(self.decode(block, [place])[0])
                    return leaf.per_row(question, rows_at(range(len(wanted))))
        rows, own = index.derived(self.look_up)
        return rows.leaves[place].per_row(question, own)

    def look_up(self, index: Index) -> tuple[Rows, Index]:
        rows, positions = self.loaded(index.positions(int(self.bounds[-1])))
        return rows, index.at(positions, index.cuts)


class _StoredLeaf(DecodedLeaf):
    def __init__(self, store: Store, place: int, example: object) -> None:
        super().__init__(int(store.bounds[-1]), example)
        self._store, self._place = store, place

    def take(self, index: Index) -> Any:
        rows, own = index.derived(self._store.look_up)
        return rows.leaves[self._place].take(own)

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """The kernel pads a `Ragged` straight from the blocks."""
        if not isinstance(self.model, Segmented):
            return super().padded(padding, among)
        self.model.padded(padding)  # what does not suit any row is refused at once
        padded: weakref.WeakKeyDictionary[Rows, Leaf] = weakref.WeakKeyDictionary()

        def take_padded(index: Index) -> object:
            rows, own = index.derived(self._store.look_up)
            if rows not in padded:
                padded[rows] = rows.leaves[self._place].padded(padding, range(0))
            return padded[rows].take(own)

        return PaddedLeaf(self, padding, take_padded)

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

    def loaded(self, positions: Positions) -> tuple[Rows, Positions]:
        return self.store.loaded(positions)

    def _copy(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        rows, own = self.store.look_up(index)
        return rows.take(own)
