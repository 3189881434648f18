"""Which pieces of documents make each pack. Stored states refer to it, so it must never change."""

import bisect
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import kernels
from .._arrays.indexing import sorting_order
from .._arrays.memory import check_size
from .._arrays.segments import by_run, offsets_in_numpy, places_in_numpy
from .._tree.classes import NumPyArray

_BYTES_A_PIECE = 64  # while they are fitted


class Pieces(NamedTuple):
    """The pieces of some packs, one pack after another."""

    documents: NumPyArray
    cuts: NumPyArray  # the start and the stop of each in its document
    counts: NumPyArray  # how many each pack has


class Fit(Protocol):
    count: int  # of packs

    def pieces(self, packs: NumPyArray) -> Pieces: ...


class EndToEnd:
    """The documents in their order, cut after every `length` tokens."""

    def __init__(self, lengths: NumPyArray, length: int) -> None:
        self._length, self._documents = length, np.flatnonzero(lengths)
        self._lengths = lengths.take(self._documents)
        self._starts = self._lengths.cumsum() - self._lengths
        self.count = -(-int(lengths.sum()) // length)

    def pieces(self, packs: NumPyArray) -> Pieces:
        starts = packs * self._length
        firsts = kernels.runs_of(starts, self._starts)
        counts = self._starts.searchsorted(starts + self._length) - firsts
        numbers = places_in_numpy(firsts, counts)
        # Where the pack starts, counted from the start of each of its documents.
        leads = starts.repeat(counts) - self._starts[numbers]
        cuts = np.empty((len(numbers), 2), np.int64)
        np.maximum(leads, 0, out=cuts[:, 0])
        np.minimum(leads + self._length, self._lengths[numbers], out=cuts[:, 1])
        return Pieces(self._documents[numbers], cuts, counts)


class BestFit:
    """From the longest piece to the shortest, each goes to the fullest pack that has room for it.

    A document over `length` is split into pieces of that length, and a rest.
    """

    def __init__(self, lengths: NumPyArray, length: int) -> None:
        counts = -(-lengths // length)
        total = int(counts.sum())
        check_size(_BYTES_A_PIECE * total, f"{total:,} pieces", 'Pass fit="cut".')
        documents = np.repeat(np.arange(len(lengths)), counts)
        starts = places_in_numpy(0, counts) * length
        sizes = np.minimum(lengths[documents] - starts, length)
        longest_first = sorting_order(length - sizes, length)
        packs = _packs_of(*np.unique(sizes, return_counts=True), length)
        order = longest_first[np.argsort(packs, kind="stable")]
        self._bounds = offsets_in_numpy(np.bincount(packs))
        self._documents, self.count = documents[order], len(self._bounds) - 1
        self._cuts = np.stack([starts, starts + sizes], 1).take(order, 0)

    def pieces(self, packs: NumPyArray) -> Pieces:
        firsts = self._bounds[packs]
        counts = self._bounds[packs + 1] - firsts
        numbers = places_in_numpy(firsts, counts)
        return Pieces(self._documents[numbers], self._cuts.take(numbers, 0), counts)


class ByBlock:
    """The documents of each block are fitted by themselves, when its packs are asked for."""

    def __init__(
        self, fit: Callable[[NumPyArray], Fit], lengths: list[NumPyArray], kept: int
    ) -> None:
        """The latest `kept` fits are not made again."""
        self._fit_of = functools.lru_cache(kept)(lambda block: fit(lengths[block].astype(np.int64)))
        self.counts = np.array([self._fit_of(n).count for n in range(len(lengths))], np.int64)
        self._bounds = offsets_in_numpy(self.counts)
        self._documents = offsets_in_numpy(np.array(list(map(len, lengths)), np.int64))
        self.count = int(self._bounds[-1])

    def pieces(self, packs: NumPyArray) -> Pieces:
        found, numbers = [Pieces(packs[:0], np.empty((0, 2), np.int64), packs[:0])], [packs[:0]]
        for block, own in by_run(packs, self._bounds[:-1]) if len(packs) else ():
            documents, cuts, counts = self._fit_of(block).pieces(packs[own] - self._bounds[block])
            found.append(Pieces(documents + self._documents[block], cuts, counts))
            numbers.append(own)
        documents, cuts, counts = map(np.concatenate, zip(*found, strict=True))
        order = np.concatenate(numbers).argsort()
        in_turn = places_in_numpy(offsets_in_numpy(counts)[order], counts[order])
        return Pieces(documents[in_turn], cuts.take(in_turn, 0), counts[order])


def _packs_of(sizes: NumPyArray, counts: NumPyArray, length: int) -> NumPyArray:
    """The pack of each piece, from the longest down, given how many there are of each size.

    Packs that were filled alike have consecutive numbers, and are filled further as one *run*. So
    the work depends on the number of sizes, and not on that of the pieces.
    """
    # For each amount of free room, the first pack and the number of packs of the runs that have it.
    by_room: dict[int, list[tuple[int, int]]] = {length: [(0, int(counts.sum()) + 1)]}
    rooms = [length]  # the keys of `by_room`, in order
    steps = []  # the first pack, the number of packs, and the pieces that each takes
    for size, left in zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while left:
            room = rooms[place := bisect.bisect_left(rooms, size)]
            first, available = by_room[room].pop()
            # A pack that took a piece is the fullest for the next one, for as long as that fits.
            each = min(room // size, left)
            used = min(available, left // each)
            steps.append((first, used, each))
            left -= used * each
            if used < available:
                by_room[room].append((first + used, available - used))
            elif not by_room[room]:
                del by_room[room], rooms[place]
            if (rest := room - each * size) not in by_room:
                bisect.insort(rooms, rest)
            by_room.setdefault(rest, []).append((first, used))
    firsts, used, each = np.array(steps, np.int64).reshape(-1, 3).T
    return places_in_numpy(firsts, used).repeat(each.repeat(used))
