"""The leaves of `Shards`. Each has a part in every shard, and gives their rows end to end."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.dtypes import advice_on_joining, cast, cast_exactly, check_survives, common_dtype
from .._arrays.indexing import Positions, as_vector, gather
from .._arrays.interop import as_tensor, is_numeric
from .._arrays.join import check_shapes, join_arrays, with_blanks
from .._arrays.pages import Spans
from .._arrays.segments import (
    LONG_ROW,
    cut_spans,
    offsets_of,
    places_in_numpy,
    sort_by_run,
    with_offsets,
)
from .._padding.spec import Padding, padding_of
from .._rows.column import chained
from .._rows.dense import Dense
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf, Question
from .._rows.ragged import Segmented
from .._rows.rows import take_unless_shrunk
from .._rows.selection import Index, rows_at
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.errors import Fault
from .._tree.torch_private import forward_ad_level
from .view import ViewLeaf, blank_of

_SHAPE_HINT = "Give them the same shape, or make it a tt.Ragged."


def end_to_end() -> Callable[[list[Leaf]], Leaf]:
    """A function that makes one leaf of its parts. Leaves with like parts share one search."""
    bounds_of = functools.cache(Bounds)

    def join(parts: list[Leaf]) -> Leaf:
        bounds = bounds_of(tuple(part.count() for part in parts))
        return ShardedLeaf(parts, bounds, None, promotes=True)

    return join


class _Found(NamedTuple):
    shards: list[tuple[int, Index]]  # the rows to take of each
    unsort: Index | None  # what puts their join in order, unless it is already


class _ByShard(NamedTuple):
    """Some positions, sorted by the shard that has each."""

    shards: list[int]
    rows: Sequence[Tensor]  # for each of those shards, the positions within it
    unsort: NumPyArray  # where each position is among those rows

    def gather(self, arrays: Sequence[Any]) -> Any:
        """Take the rows from an array for each shard, with one gather for each that has some."""
        pieces = [gather(arrays[n], own) for n, own in zip(self.shards, self.rows, strict=True)]
        if len(pieces) == 1:
            return pieces[0]
        return gather(join_arrays(pieces, 0), torch.from_numpy(self.unsort))


class Bounds:
    """Where each shard starts."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts, self.count = counts, sum(counts)
        self.starts = np.array(list(accumulate(counts, initial=0)), np.int64)

    def look_up(self, index: Index) -> _Found:
        wanted, cuts = index.positions(self.count), index.cuts
        if isinstance(wanted, range) and (cuts is None or len(cuts) == 1):
            return _Found([(n, index.at(own, cuts)) for n, own in self.spans(wanted)], None)
        shards, own_rows, unsort = self.sort(as_vector(wanted))
        if cuts is None or len(cuts) == 1:
            own_cuts: list[Any] = [cuts] * len(shards)
        else:
            own_cuts = np.split(cuts[unsort.argsort()], np.cumsum(list(map(len, own_rows)))[:-1])
        found = list(zip(shards, map(index.at, own_rows, own_cuts), strict=True))
        return _Found(found, rows_at(torch.from_numpy(unsort), copies=False) if found[1:] else None)

    def sort(self, rows: NumPyArray) -> _ByShard:
        shards, in_turn, counts = sort_by_run(rows, self.starts)
        used, unsort = np.flatnonzero(counts), np.empty_like(rows)
        unsort[in_turn] = np.arange(len(rows))
        own = torch.from_numpy((rows - self.starts.take(shards)).take(in_turn))
        return _ByShard(used.tolist(), own.split_with_sizes(counts[used].tolist()), unsort)

    def sort_index(self, index: Index) -> _ByShard:
        return self.sort(as_vector(index.positions(self.count)))

    def spans(self, wanted: range) -> Iterator[tuple[int, range]]:
        """The shards that have rows of a rising range, and the positions of those in each."""
        if not wanted:
            return
        first, last = self.starts.searchsorted([wanted[0], wanted[-1]], "right").tolist()
        for shard in range(first - 1, last):
            start, stop = self.starts[shard : shard + 2].tolist()
            if own := wanted[bisect_left(wanted, start) : bisect_left(wanted, stop)]:
                yield shard, range(own.start - start, own.stop - start, own.step)


class ChainedLeaf(ViewLeaf):
    """Any leaves, end to end. With `padding`, the other dimensions of their rows may differ."""

    def __init__(self, parts: list[Leaf], bounds: Bounds, padding: Padding | None = None) -> None:
        super().__init__(bounds.count)
        self.parts, self._bounds, self._padding = parts, bounds, padding
        blanks = list(map(blank_of, parts))
        values = [leaf.arrays()[0] for leaf in blanks if leaf.arrays()]
        self._promotes = len({array.dtype for array in values}) > 1
        if values:
            self.model = _like(blanks[0], _blank_join(values, padding, False))
        else:
            self.model = leaf_of(chained([leaf.value for leaf in blanks]))

    def for_the_kernels(self, join: Callable[[list[Leaf]], Leaf]) -> Leaf | None:
        """The same rows, if all parts are arrays or `Ragged`s of one dtype, or shards of such."""
        pairs = zip(self.parts, self._bounds.counts, strict=True)
        nested = [x.parts if type(x) is ShardedLeaf else [x] for x, count in pairs if count]
        parts, kind = [leaf for leaves in nested for leaf in leaves], type(self.model)
        if kind not in (Dense, Segmented) or set(map(type, parts)) != {kind}:
            return None
        if len({leaf.arrays()[0].dtype for leaf in parts}) > 1:
            return None
        return join(parts)

    def take(self, index: Index) -> Any:
        shards, unsort = index.derived(self._bounds.look_up)
        counts = self._bounds.counts
        pieces = [take_unless_shrunk(self.parts[n], counts[n], own) for n, own in shards]
        pieces = list(map(self._promoted, pieces)) if self._promotes else pieces
        if not (pieces and self.model.arrays()):  # the model also tells a list from a `Column`
            pieces.append(self.model.value)
        joined = leaf_of(pieces[0]).join(pieces, self._padding)
        return joined if unsort is None else leaf_of(joined).take(unsort)

    def _promoted(self, piece: object) -> object:
        leaf, model = leaf_of(piece), self.model.arrays()[0]
        values, *offsets = leaf.arrays()
        if values.dtype == model.dtype:
            return piece
        if is_numeric(model):
            return leaf.of_arrays(cast(values, model.dtype, "Cast all shards alike."), *offsets)
        return cast_exactly(values, model.dtype)

    def mapped_extents(self) -> list[range]:
        return [array for part in self.parts for array in part.mapped_extents()]

    def mapped_spans(self, index: Index) -> Iterator[Spans]:
        for shard, own in index.derived(self._bounds.look_up).shards:
            yield from self.parts[shard].mapped_spans(own)

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        shards, unsort = index.derived(self._bounds.look_up)
        answers = [self.parts[shard].per_row(question, own) for shard, own in shards]
        joined = np.concatenate(answers or [question(self.model, index)])
        return joined if unsort is None else joined[as_vector(unsort.positions(len(joined)))]

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """Each part is padded in its own way, and then the pieces of a batch to the longest."""
        among = range(self._count) if among is None else among
        asked: dict[int, Any]  # for each shard that has some of those rows, which they are
        if isinstance(among, range):
            asked = dict(self._bounds.spans(among if among.step > 0 else among[::-1]))
        else:
            asked = {n: own.known for n, own in self._bounds.look_up(rows_at(among)).shards}
        padded = {shard: self.parts[shard].padded(padding, own) for shard, own in asked.items()}
        changed = [leaf for shard, leaf in padded.items() if leaf is not self.parts[shard]]
        if not changed:
            return self
        # Any other part is never read, but must be of the same kind.
        parts = [padded.get(shard, changed[0]) for shard in range(len(self.parts))]
        return ChainedLeaf(parts, self._bounds, padding.bare)

    def mask(self) -> Leaf | None:
        masks = [mask for part in self.parts if (mask := part.mask()) is not None]
        if not (masks and self._padding):
            return None
        return ChainedLeaf(masks, self._bounds, padding_of(False, True, self._padding.side))


class ShardedLeaf(ChainedLeaf):
    """Leaves that consist of arrays, end to end.

    The kernels find their rows as if they lay in one.
    """

    def __init__(
        self, leaves: list[Leaf], bounds: Bounds, padding: Padding | None, promotes: bool
    ) -> None:
        ViewLeaf.__init__(self, bounds.count)
        first, given = leaves[0], [leaf.arrays() for leaf in leaves]
        values = [arrays[0] for arrays in given]
        values = list(with_blanks(values)) if promotes else values
        is_padded = len(given[0]) == 1 and len({array.shape[1:] for array in values}) > 1
        self._bounds, self._padding = bounds, _between_trees(padding) if is_padded else None
        is_one_dtype = len({array.dtype for array in values}) == 1
        self._promotes = promotes and not is_one_dtype
        blank = _blank_join(values, self._padding, promotes)
        blank_arrays = first.over(blank, *[offsets[:1] for offsets in given[0][1:]]).arrays()
        self.model = leaf_of(first.of_arrays(*blank_arrays))
        self.parts = [
            first.over(*map(_private_view, (array, *arrays[1:])))
            for array, arrays in zip(values, given, strict=True)
        ]
        stored = [part.arrays() for part in self.parts]
        are_private = all(own[0] is not array for own, array in zip(stored, values, strict=True))
        self._arrays = list(zip(*stored, strict=True))  # all values, and then all offsets
        is_plain = are_private and type(blank) in ARRAY_TYPES and is_numeric(blank)
        self._are_alike = is_plain and is_one_dtype and not is_padded
        self.value = kernels.ShardTable(blank_arrays, stored, bounds.starts, are_private)

    def take(self, index: Index) -> Any:
        taken = self.model.by_kernel(self.value, index.positions(self._count), index.cuts)
        if taken is None:
            arrays = self._shard_by_shard(index) or leaf_of(super().take(index)).arrays()
            taken = self.model.of_arrays(*arrays)
        return taken

    def _shard_by_shard(self, index: Index) -> tuple[Any, ...] | None:
        """The kernel's plain form, for scattered rows. It spares asking each part for its own."""
        wanted = index.positions(self._count)
        if not (self._are_alike and isinstance(wanted, Tensor) and len(wanted)):
            return None
        values, *offsets = self._arrays
        if not offsets:
            return (index.derived(self._bounds.sort_index).gather(values),)
        of_values, of_offsets = self._bounds_of_segments
        rows = as_vector(wanted)
        shards = kernels.runs_of(rows, self._bounds.starts)
        firsts = rows + shards  # each shard has one more offset than it has rows
        ends = of_offsets.sort(np.append(firsts, firsts + 1)).gather(offsets[0])
        starts, stops = as_tensor(ends).cpu().view(2, -1)
        starts, lengths = cut_spans(starts, stops - starts, index.cuts)
        if not 0 < int(lengths.sum()) <= LONG_ROW * len(rows):
            return None
        places = places_in_numpy(starts.numpy() + of_values.starts[shards], lengths.numpy())
        return with_offsets(of_values.sort(places).gather(values), offsets_of(lengths))

    @functools.cached_property
    def _bounds_of_segments(self) -> list[Bounds]:
        return [Bounds(list(map(len, arrays))) for arrays in self._arrays]

    padded = Leaf.padded


def _between_trees(padding: Padding | None) -> Padding | None:
    """The padding that joins shards of different shapes.

    Their rows are padded again in each batch.
    """
    if padding is not None and padding.mask is not None:
        raise Fault(
            "arrays of different shapes cannot get a mask",
            "it would not know the padding between them. Make the field a tt.Ragged.",
        )
    if padding is None or padding.truncate is None:
        return padding
    # Rounded up, a row would be truncated a second time.
    return padding._replace(multiple=1, length=None)


def _like(model: Leaf, values: Any) -> Leaf:
    """A leaf of that kind without rows, over these values."""
    return leaf_of(model.of_arrays(values, *model.arrays()[1:]))


def _private_view(array: Any) -> Any:
    """A view that nobody else can reshape or point elsewhere, unless autograd must follow it."""
    if isinstance(array, np.ndarray):
        return array.view()
    is_data = type(array) is Tensor and not (array.requires_grad or forward_ad_level() >= 0)
    return array.detach() if is_data else array


def _blank_join(arrays: Sequence[Any], padding: Padding | None, checks_values: bool) -> Any:
    """An array without rows that is otherwise like their join."""
    heads = [leaf_of(array).take(rows_at(range(0), copies=False)) for array in arrays]
    is_one_library = len({isinstance(array, Tensor) for array in arrays}) == 1
    if len({x.dtype for x in arrays}) > 1 and is_one_library and all(map(is_numeric, arrays)):
        dtype = common_dtype(arrays)
        for position, array in enumerate(arrays if checks_values else ()):
            check_survives(array, dtype, advice_on_joining(position))
        heads = [cast(head, dtype, "") for head in heads]
    if padding is None:
        check_shapes(arrays, 0, _SHAPE_HINT)
    joined = leaf_of(heads[0]).join(heads, padding)
    return joined.detach() if isinstance(joined, Tensor) else joined
