"""`Shards`: a position is first looked up among the trees, and then within one."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar, final

import numpy as np
import torch
from torch import Tensor

from .._arguments import inputs
from .._arrays import kernels
from .._arrays.basics import Positions, as_positions, as_vector, is_numeric
from .._arrays.dtypes import advice_on_joining, cast, cast_exactly, check_survives, common_dtype
from .._arrays.join import check_shapes, with_blanks
from .._arrays.mapped import for_pickling
from .._arrays.pages import Spans
from .._arrays.segments import by_run
from .._padding.option import PadOption
from .._padding.spec import Padding, padding_of, paddings_for
from .._rows.blocks import chained_blocks
from .._rows.column import chained
from .._rows.dense import Dense
from .._rows.gaps import column_maker
from .._rows.guesses import refuse_row_long_constants
from .._rows.join import adopt_kinds
from .._rows.kinds import Classifier, leaf_of, require_rows
from .._rows.lazy import is_lazy
from .._rows.leaf import Leaf, Question
from .._rows.ragged import Jagged, Segmented
from .._rows.rows import Rows, TreeOrView, View, rows_of_data, rows_of_input, take_unless_shrunk
from .._rows.selection import Index, rows_at
from .._tree.builds import flatten_many
from .._tree.classes import NumPyArray
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.nodes.base import ROWS
from .._tree.paths import Path
from .._tree.structure import Group, Structure, each_leaf, leaf_paths
from .._tree.torch_private import forward_ad_level
from .._tree.treedef import TreeDef, structure_in
from .view import Recipe, ViewLeaf, ViewOfRows, ViewRows, blank_of

T = TypeVar("T")

_SHAPE_HINT = "Give them the same shape, or make it a tt.Ragged."


@final
class Shards(ViewOfRows[T]):
    """The rows of several trees or views of one structure, as if `cat` had joined them.

    Like every view, it copies no array. It serves `BatchLoader`, `iter_batches`, `TreeDataset`,
    `index`, `num_rows` and other views. The rows that they take from it are always copies.

    Examples:
        >>> shards = tt.data.Shards([{"x": torch.arange(3)}, {"x": torch.arange(3, 5)}])
        >>> list(tt.iter_batches(shards, 4))
        [{'x': tensor([0, 1, 2, 3])}, {'x': tensor([4])}]
    """

    @verb
    def __init__(self, trees: Iterable[TreeOrView[T]]) -> None:
        self._rows = rows_end_to_end(trees)[0]

    @staticmethod
    def _rows_over(*parts: Rows) -> Rows:
        return _chained_rows(parts)

    @classmethod
    def _restored_rows(cls, stored: dict[str, Any]) -> Rows:
        if "shards" not in stored:
            return super()._restored_rows(stored)
        rows: Any = pooled(stored["shards"], structure_in(stored["treedef"]))[0]
        for place in stored["jagged"]:
            rows.leaves[place].model = leaf_of(rows.leaves[place].model.value.to_nested())
        return rows  # type: ignore[no-any-return]


def rows_end_to_end(sources: Iterable[object]) -> tuple[Rows, list[int]]:
    """The rows of trees or views as those of one, and how many each has."""
    if isinstance(sources, View):
        raise BadArgument(TypeError, f"expected a list of trees or views, got {brief(sources)}.")
    sources = inputs(sources)
    if any(isinstance(source, View) for source in sources):
        return _chained(sources)
    groups, structure = flatten_many(sources, Classifier().are_columns, ROWS)
    if any(is_lazy(value) for group in groups for value in group):  # like a view, it has no arrays
        return _chained(sources)
    adopt_kinds(groups, range(len(groups)))
    if any(map(_mixes_kinds, groups)):
        return _chained(sources)
    require_rows([value for group in groups for value in group])
    rows, counts = pooled(groups, structure)
    refuse_row_long_constants(structure, [x[0] for x in groups], max(counts), counts)
    return rows, counts


def _chained(sources: list[object]) -> tuple[Rows, list[int]]:
    parts = list(map(rows_of_data, sources))
    return _chained_rows(parts), [part.count for part in parts]


def _chained_rows(parts: Sequence[Rows]) -> Rows:
    """For views. Each gives a tree without rows, and those must suit each other."""
    told = [rows for rows in parts if rows.count] or [parts[0]]
    # An input without rows has no say. It keeps its place, so that errors number the others.
    alike = [rows if rows.count else told[0] for rows in parts]
    classifier, bounds = Classifier(), _Bounds([rows.count for rows in parts])
    groups, structure = flatten_many(list(map(_blank_tree, alike)), classifier.are_columns, ROWS)
    by_path = [dict(zip(leaf_paths(x.structure), x.leaves, strict=True)) for x in alike]

    join = end_to_end()

    def chain(path: Path, blanks: Group) -> Leaf:
        own = [leaves[path] for leaves in by_path]
        if _mixes_kinds(blanks):
            return _Chained(_as_columns(own), bounds)
        first = classifier.first_of(blanks)
        if not first.has_rows:
            return leaf_of(first.join(blanks, None))
        leaf = _Chained(own, bounds)
        return leaf.for_the_kernels(join) or leaf

    leaves = each_leaf(structure, chain, leaf_paths(structure), groups)
    rows = ChainedRows.by(Recipe("Shards", list(parts), {}, {}), leaves, structure, bounds.count)
    rows.is_rearranged = any(part.is_rearranged for part in parts)
    rows.blocks = chained_blocks([part.blocks for part in parts], bounds.counts)
    if rows.blocks is not None:
        rows.blocks.stores[0].share_cache(rows.blocks.stores)
    return rows


def _mixes_kinds(values: Group) -> bool:
    """Whether `Column`s stand beside arrays, as where only some tables have a gap."""
    others = [value for value in values if not isinstance(value, Column)]
    return 0 < len(others) < len(values) and all(leaf_of(value).arrays() for value in others)


def _as_columns(leaves: list[Leaf]) -> list[Leaf]:
    convert = column_maker([leaf.value for leaf in leaves if not leaf.model.arrays()])
    return [_AsColumn(leaf, convert) if leaf.model.arrays() else leaf for leaf in leaves]


class _AsColumn(ViewLeaf):
    def __init__(self, source: Leaf, convert: Callable[[Any], object]) -> None:
        super().__init__(source.count())
        self._source, self._convert = source, convert

    def take(self, index: Index) -> Any:
        return self._convert(take_unless_shrunk(self._source, self._count, index))

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """The rows of a dense array have one shape, so they stay entries."""
        return self if type(self._source.model) is Dense else self._source.padded(padding, among)


def _blank_tree(rows: Rows) -> object:
    """An empty list would be a node, so each column is a `Column` in it."""
    return rows.build([Column() if type(x) is list else x for x in rows.take(rows_at(range(0)))])


class ChainedRows(ViewRows):
    """Those of views. Where these select rows, a loader reads their data end to end instead."""

    @functools.cached_property
    def _shortcut(self) -> "_Shortcut | None":
        views = [rows for rows in self.recipe.sources if rows.count]
        sources = [rows.resolved(range(0))[0] for rows in views]
        if sources == views:
            return None
        starts = _Bounds([rows.count for rows in sources]).starts.tolist()
        return _Shortcut(_chained_rows(sources), starts, views, _Bounds([x.count for x in views]))

    def resolved(self, positions: Positions) -> tuple[Rows, Positions]:
        if self._shortcut is None:
            return self, positions
        data, starts, views, bounds = self._shortcut
        shards, order = bounds.look_up(rows_at(positions))
        found = [as_positions(range(0))]
        for shard, own in shards:
            _, in_data = views[shard].resolved(own.positions(bounds.counts[shard]))
            found.append(as_positions(in_data) + starts[shard])
        joined = torch.cat(found)
        return data, joined if order is None else joined[order.first]


class _Shortcut(NamedTuple):
    data: Rows
    starts: list[int]  # of the data of each view
    views: list[Rows]
    bounds: "_Bounds"  # of the views


class PooledRows(ViewRows):
    """Those of trees."""

    mapped_extents = Rows.mapped_extents

    def stored(self) -> dict[str, Any]:
        sharded = {n: x for n, x in enumerate(self.leaves) if isinstance(x, _Sharded)}
        bounds = next((x.value.bounds.tolist() for x in sharded.values()), [0, self.count])
        groups = [
            [for_pickling(part.value) for part in sharded[place].parts]
            if place in sharded
            else [leaf.take(rows_at(range(*span), copies=False)) for span in pairwise(bounds)]
            for place, leaf in enumerate(self.leaves)
        ]
        jagged = [place for place, leaf in sharded.items() if type(leaf.model) is Jagged]
        stored = {"treedef": TreeDef(self.structure), "rows": self.count}
        return {**stored, "shards": groups, "jagged": jagged}


def groups_of(pieces: list[Rows]) -> list[Group]:
    return list(map(list, zip(*[rows.values for rows in pieces], strict=True)))


def pooled(
    groups: list[Group], structure: Structure, pad: PadOption = None, *, promotes: bool = True
) -> tuple[Rows, list[int]]:
    """The rows of flattened trees as those of one, and how many each tree has.

    With `pad`, the other dimensions of arrays may differ, as in `cat`. Unless it `promotes` all
    rows to one dtype, only those that meet in a batch get a common one.
    """
    classifier = Classifier()
    firsts = each_leaf(structure, classifier.first_of, groups)
    counts = [rows_of_input(groups, n, structure, classifier).count for n in range(len(groups[0]))]
    bounds = _Bounds(counts)

    def pool(first: Leaf, values: Group, padding: Padding | None) -> Leaf:
        if first.arrays():
            return _Sharded(list(map(leaf_of, values)), bounds, padding, promotes)
        return leaf_of(chained(values) if first.has_rows else first.join(values, None))

    leaves = each_leaf(structure, pool, firsts, groups, paddings_for(pad, structure))
    return PooledRows.of(leaves, structure, bounds.count), counts


def end_to_end() -> Callable[[list[Leaf]], Leaf]:
    """What makes one leaf of arrays, or of `Ragged`s. Those with like parts share one search."""
    bounds_of = functools.cache(_Bounds)

    def join(parts: list[Leaf]) -> Leaf:
        bounds = bounds_of(tuple(part.count() for part in parts))
        return _Sharded(parts, bounds, None, promotes=True)

    return join


class _Found(NamedTuple):
    shards: list[tuple[int, Index]]  # the rows to take of each
    order: Index | None  # what puts their join in order, unless it is already


class _Bounds:
    """Where each shard starts."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts, self.count = counts, sum(counts)
        self.starts = np.array(list(accumulate(counts, initial=0)), np.int64)

    def look_up(self, index: Index) -> _Found:
        wanted, cuts = index.positions(self.count), index.cuts
        if isinstance(wanted, range) and (cuts is None or len(cuts) == 1):
            return _Found([(n, index.at(own, cuts)) for n, own in self.spans(wanted)], None)
        rows, found, done = as_vector(wanted), [], 0
        places = np.empty(len(rows), np.int64)  # of each row in the join of the shards' pieces
        for shard, own in by_run(rows, self.starts):
            in_shard = torch.from_numpy(rows[own] - self.starts[shard])
            own_cuts = cuts if cuts is None or len(cuts) == 1 else cuts[own]
            found.append((shard, index.at(in_shard, own_cuts)))
            places[own] = np.arange(done, done + len(own))
            done += len(own)
        return _Found(found, rows_at(torch.from_numpy(places), copies=False) if found[1:] else None)

    def spans(self, wanted: range) -> Iterator[tuple[int, range]]:
        """The shards that have rows of a rising range, and the positions of those in each."""
        if not wanted:
            return
        first, last = self.starts.searchsorted([wanted[0], wanted[-1]], "right").tolist()
        for shard in range(first - 1, last):
            start, stop = self.starts[shard : shard + 2].tolist()
            if own := wanted[bisect_left(wanted, start) : bisect_left(wanted, stop)]:
                yield shard, range(own.start - start, own.stop - start, own.step)


class _Chained(ViewLeaf):
    """Any leaves, end to end. With `padding`, the other dimensions of their rows may differ."""

    def __init__(self, parts: list[Leaf], bounds: _Bounds, padding: Padding | None = None) -> None:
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
        nested = [x.parts if type(x) is _Sharded else [x] for x, count in pairs if count]
        parts, kind = [leaf for leaves in nested for leaf in leaves], type(self.model)
        if kind not in (Dense, Segmented) or set(map(type, parts)) != {kind}:
            return None
        if len({leaf.arrays()[0].dtype for leaf in parts}) > 1:
            return None
        return join(parts)

    def take(self, index: Index) -> Any:
        shards, order = index.derived(self._bounds.look_up)
        counts = self._bounds.counts
        pieces = [take_unless_shrunk(self.parts[n], counts[n], own) for n, own in shards]
        pieces = list(map(self._promoted, pieces)) if self._promotes else pieces
        if not (pieces and self.model.arrays()):  # the model also tells a list from a `Column`
            pieces.append(self.model.value)
        joined = leaf_of(pieces[0]).join(pieces, self._padding)
        return joined if order is None else leaf_of(joined).take(order)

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
        shards, order = index.derived(self._bounds.look_up)
        answers = [self.parts[shard].per_row(question, own) for shard, own in shards]
        joined = np.concatenate(answers or [question(self.model, index)])
        return joined if order is None else joined[as_vector(order.positions(len(joined)))]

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
        return _Chained(parts, self._bounds, padding.bare)

    def mask(self) -> Leaf | None:
        masks = [mask for part in self.parts if (mask := part.mask()) is not None]
        if not (masks and self._padding):
            return None
        return _Chained(masks, self._bounds, padding_of(False, True, self._padding.side))


class _Sharded(_Chained):
    """Any kind that consists of arrays. The kernels find its rows, as if they lay in one."""

    def __init__(
        self, leaves: list[Leaf], bounds: _Bounds, padding: Padding | None, promotes: bool
    ) -> None:
        ViewLeaf.__init__(self, bounds.count)
        first, given = leaves[0], [leaf.arrays() for leaf in leaves]
        values = [arrays[0] for arrays in given]
        values = list(with_blanks(values)) if promotes else values
        is_padded = len(given[0]) == 1 and len({array.shape[1:] for array in values}) > 1
        self._bounds, self._padding = bounds, _between_trees(padding) if is_padded else None
        self._promotes = promotes and len({array.dtype for array in values}) > 1
        blank = _blank_join(values, self._padding, promotes)
        blank_arrays = first.over(blank, *[offsets[:1] for offsets in given[0][1:]]).arrays()
        self.model = leaf_of(first.of_arrays(*blank_arrays))
        self.parts = [
            first.over(*map(_private_view, (array, *arrays[1:])))
            for array, arrays in zip(values, given, strict=True)
        ]
        stored = [part.arrays() for part in self.parts]
        are_private = all(own[0] is not array for own, array in zip(stored, values, strict=True))
        self.value = kernels.ShardTable(blank_arrays, stored, bounds.starts, are_private)

    def take(self, index: Index) -> Any:
        taken = self.model.by_kernel(self.value, index.positions(self._count), index.cuts)
        if taken is None:
            taken = self.model.of_arrays(*leaf_of(super().take(index)).arrays())
        return taken

    padded = Leaf.padded


def _between_trees(padding: Padding | None) -> Padding | None:
    """For arrays whose shapes differ. Their rows are padded again in each batch."""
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
    """One that nobody else can reshape or point elsewhere, unless autograd must follow it."""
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
