"""`Shards`: a position is first looked up among the trees, and then within one."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, final

import torch

from .._arguments import inputs
from .._arrays.indexing import Positions, as_positions
from .._arrays.mapped import for_pickling
from .._padding.option import PadOption
from .._padding.spec import Padding, paddings_for
from .._rows.blocks import chained_blocks
from .._rows.column import chained
from .._rows.dense import Dense
from .._rows.gaps import column_maker
from .._rows.guesses import refuse_row_long_constants
from .._rows.join import adopt_kinds
from .._rows.kinds import Classifier, leaf_of, require_rows
from .._rows.lazy import is_lazy
from .._rows.leaf import Leaf
from .._rows.ragged import Jagged
from .._rows.rows import Rows, TreeOrView, View, rows_of_data, rows_of_input, take_unless_shrunk
from .._rows.selection import Index, rows_at
from .._tree.builds import flatten_many
from .._tree.column import Column
from .._tree.errors import BadArgument, brief, verb
from .._tree.nodes.base import ROWS
from .._tree.paths import Path
from .._tree.structure import Group, Structure, each_leaf, leaf_paths
from .._tree.treedef import TreeDef, structure_in
from .chained import Bounds, ChainedLeaf, ShardedLeaf, end_to_end
from .view import Recipe, ViewLeaf, ViewOfRows, ViewRows

T = TypeVar("T")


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
    """The rows of views end to end.

    Each gives a tree without rows, and those must suit each other.
    """
    told = [rows for rows in parts if rows.count] or [parts[0]]
    # An input without rows has no say. It keeps its place, so that errors number the others.
    alike = [rows if rows.count else told[0] for rows in parts]
    classifier, bounds = Classifier(), Bounds([rows.count for rows in parts])
    groups, structure = flatten_many(list(map(_blank_tree, alike)), classifier.are_columns, ROWS)
    by_path = [dict(zip(leaf_paths(x.structure), x.leaves, strict=True)) for x in alike]

    join = end_to_end()

    def chain(path: Path, blanks: Group) -> Leaf:
        own = [leaves[path] for leaves in by_path]
        if _mixes_kinds(blanks):
            return ChainedLeaf(_as_columns(own), bounds)
        first = classifier.first_of(blanks)
        if not first.has_rows:
            return leaf_of(first.join(blanks, None))
        leaf = ChainedLeaf(own, bounds)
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
    """The rows of `Shards` of views. If those select rows, a loader reads their data end to end."""

    @functools.cached_property
    def _shortcut(self) -> "_Shortcut | None":
        views = [rows for rows in self.recipe.sources if rows.count]
        sources = [rows.resolved(range(0))[0] for rows in views]
        if sources == views:
            return None
        starts = Bounds([rows.count for rows in sources]).starts.tolist()
        return _Shortcut(_chained_rows(sources), starts, views, Bounds([x.count for x in views]))

    def resolved(self, positions: Positions) -> tuple[Rows, Positions]:
        if self._shortcut is None:
            return self, positions
        data, starts, views, bounds = self._shortcut
        shards, unsort = bounds.look_up(rows_at(positions))
        found = [as_positions(range(0))]
        for shard, own in shards:
            _, in_data = views[shard].resolved(own.positions(bounds.counts[shard]))
            found.append(as_positions(in_data) + starts[shard])
        joined = torch.cat(found)
        return data, joined if unsort is None else joined[unsort.first]


class _Shortcut(NamedTuple):
    data: Rows
    starts: list[int]  # of the data of each view
    views: list[Rows]
    bounds: Bounds  # of the views


class PooledRows(ViewRows):
    """The rows of `Shards` of trees."""

    mapped_extents = Rows.mapped_extents

    def stored(self) -> dict[str, Any]:
        sharded = {n: x for n, x in enumerate(self.leaves) if isinstance(x, ShardedLeaf)}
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
    bounds = Bounds(counts)

    def pool(first: Leaf, values: Group, padding: Padding | None) -> Leaf:
        if first.arrays():
            return ShardedLeaf(list(map(leaf_of, values)), bounds, padding, promotes)
        return leaf_of(chained(values) if first.has_rows else first.join(values, None))

    leaves = each_leaf(structure, pool, firsts, groups, paddings_for(pad, structure))
    return PooledRows.of(leaves, structure, bounds.count), counts
