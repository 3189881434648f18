"""`Shards`: a position is first looked up among the trees, and then within one."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NoReturn, TypeVar, final

import numpy as np
import torch
from torch import Tensor

from .._arguments import inputs
from .._arrays import kernels
from .._arrays.basics import as_positions, is_numeric, numpy_copy
from .._arrays.dtypes import advice_on_joining, cast, cast_exactly, check_survives, common_dtype
from .._arrays.join import check_shapes, with_blanks
from .._arrays.mapped import for_pickling
from .._padding.option import PadOption
from .._padding.spec import Padding, paddings_for
from .._pickles import PickledPlainly
from .._rows.column import chained
from .._rows.guesses import refuse_row_long_constants
from .._rows.join import adopt_kinds
from .._rows.kinds import Classifier, leaf_of, require_rows
from .._rows.leaf import Leaf
from .._rows.ragged import Jagged
from .._rows.rows import Rows, View, rows_of_input
from .._rows.selection import Index, index_of, rows_at
from .._tree import registry
from .._tree.builds import flatten_many
from .._tree.classes import NumPyArray
from .._tree.errors import Fault, located, verb
from .._tree.nodes.base import ROWS, HoldsArrays, Node, Purpose
from .._tree.structure import Group, Structure, each_leaf
from .._tree.torch_private import forward_ad_level
from .._tree.treedef import TreeDef, structure_in

T = TypeVar("T")

_SHAPE_HINT = "Give them the same shape, or make it a tt.Ragged."


class HoldsRows(PickledPlainly):
    _rows: Rows
    _own_attributes = ("_rows",)

    def _stored(self) -> dict[str, Any]:
        return self._rows.stored()

    def _restore(self, stored: dict[str, Any]) -> None:
        self._rows = restored_rows(stored)


@final
class Shards(HoldsRows, View[T]):
    """The rows of several trees of one structure, as if `cat` had joined them, but not copied.

    It serves `BatchLoader`, `iter_batches`, `TreeDataset`, `index` and `num_rows`. The rows that
    they take from it are always copies.

    Examples:
        >>> shards = tt.data.Shards([{"x": torch.arange(3)}, {"x": torch.arange(3, 5)}])
        >>> list(tt.iter_batches(shards, 4))
        [{'x': tensor([0, 1, 2, 3])}, {'x': tensor([4])}]
    """

    @verb
    def __init__(self, trees: Iterable[T]) -> None:
        groups, structure = flatten_many(inputs(trees), Classifier().are_columns, ROWS)
        adopt_kinds(groups, range(len(groups)))
        require_rows([value for group in groups for value in group])
        self._rows, counts = pooled(groups, structure)
        refuse_row_long_constants(structure, [x[0] for x in groups], max(counts), counts)


class _ShardsNode(Node[object, None]):
    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> NoReturn:
        raise Fault(
            "Shards are no tree",
            "give them, by themselves, to BatchLoader, iter_batches, TreeDataset, index or "
            "num_rows. Apply anything else to each tree first, or to the batches.",
        )

    unflatten = flatten  # type: ignore[assignment]


registry.set_node(_ShardsNode(Shards, mutable=False))


class PooledRows(Rows):
    is_stored = False

    def take(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        try:
            positions = index.positions(self.count, "a Shards")
        except IndexError as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)
        copying = rows_at(positions)
        copying.is_strict = index.is_strict
        taken = super().take(copying, attempt)
        return self.like(taken, 1).take(index_of(0)) if isinstance(index.known, int) else taken

    def stored(self) -> dict[str, Any]:
        sharded = {n: x for n, x in enumerate(self.leaves) if isinstance(x, _Sharded)}
        bounds = next((x.value.bounds.tolist() for x in sharded.values()), [0, self.count])
        groups = [
            [for_pickling(part.value) for part in leaf.parts()]
            if place in sharded
            else [leaf.take(rows_at(range(*span), copies=False)) for span in pairwise(bounds)]
            for place, leaf in enumerate(self.leaves)
        ]
        jagged = [place for place, leaf in sharded.items() if type(leaf.model) is Jagged]
        stored = {"treedef": TreeDef(self.structure), "rows": self.count}
        return {**stored, "shards": groups, "jagged": jagged}


def restored_rows(stored: dict[str, Any]) -> Rows:
    """What has two meanings is not refused again: the release that stored it had accepted it."""
    structure = structure_in(stored["treedef"])
    if "leaves" in stored:
        return Rows(stored["leaves"], structure, stored["rows"])
    rows: Any = pooled(stored["shards"], structure)[0]
    for place in stored["jagged"]:
        rows.leaves[place].model = leaf_of(rows.leaves[place].model.value.to_nested())
    return rows  # type: ignore[no-any-return]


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
    bounds = np.array(list(accumulate(counts, initial=0)), np.int64)
    # All leaves are asked for the same index in turn, and share this work.
    look_up = functools.lru_cache(1)(functools.partial(_look_up, bounds))

    def pool(first: Leaf, values: Group, padding: Padding | None) -> Leaf:
        if first.arrays():
            return _Sharded(list(map(leaf_of, values)), bounds, look_up, padding, promotes)
        return leaf_of(chained(values) if first.has_rows else first.join(values, None))

    leaves = each_leaf(structure, pool, firsts, groups, paddings_for(pad, structure))
    return PooledRows.of(leaves, structure, int(bounds[-1])), counts


def _look_up(bounds: NumPyArray, index: Index) -> tuple[list[tuple[int, Index]], Index]:
    """The rows to take of each shard, and the index that puts their join in order."""
    wanted = numpy_copy(as_positions(index.positions(bounds[-1])))
    shards = np.searchsorted(bounds, wanted, "right") - 1
    by_shard = np.argsort(shards, kind="stable")
    used, counts = np.unique(shards, return_counts=True)
    own = torch.from_numpy((wanted - bounds[shards])[by_shard]).split_with_sizes(counts.tolist())
    places = rows_at(torch.from_numpy(np.argsort(by_shard)), copies=False)
    return list(zip(used.tolist(), map(rows_at, own), strict=True)), places


class _Sharded(Leaf):
    """Any kind that consists of arrays. `model` has no rows, and is like the shards joined."""

    def __init__(
        self,
        leaves: list[Leaf],
        bounds: NumPyArray,
        look_up: Any,
        padding: Padding | None,
        promotes: bool,
    ) -> None:
        first, given = leaves[0], [leaf.arrays() for leaf in leaves]
        values = [arrays[0] for arrays in given]
        values = list(with_blanks(values)) if promotes else values
        is_padded = len(given[0]) == 1 and len({array.shape[1:] for array in values}) > 1
        self.padding = padding if is_padded else None
        self.promotes = promotes and len({array.dtype for array in values}) > 1
        self.look_up = look_up
        blank = _blank_join(values, self.padding, promotes)
        blank_arrays = first.over(blank, *[offsets[:1] for offsets in given[0][1:]]).arrays()
        self.model = leaf_of(first.of_arrays(*blank_arrays))
        self._parts = [
            first.over(*map(_private_view, (array, *arrays[1:])))
            for array, arrays in zip(values, given, strict=True)
        ]
        stored = [part.arrays() for part in self._parts]
        are_private = all(own[0] is not array for own, array in zip(stored, values, strict=True))
        super().__init__(kernels.ShardTable(blank_arrays, stored, bounds, are_private))

    def count(self) -> Any:
        return self.value.count

    def take(self, index: Index) -> Any:
        taken = self.model.by_kernel(self.value, index.positions(self.value.count))
        if taken is not None:
            return taken
        shards, places = self.look_up(index)
        pieces = [self._parts[shard].take(own) for shard, own in shards]
        pieces = list(map(self._promoted, pieces)) if self.promotes else pieces
        pieces = pieces or [self.model.over(*self.value.model).value]
        ordered = leaf_of(leaf_of(pieces[0]).join(pieces, self.padding)).take(places)
        return self.model.of_arrays(*leaf_of(ordered).arrays())

    def _promoted(self, piece: object) -> object:
        leaf, model = leaf_of(piece), self.value.model[0]
        values, *offsets = leaf.arrays()
        if values.dtype == model.dtype:
            return piece
        if is_numeric(model):
            return leaf.of_arrays(cast(values, model.dtype, "Cast all shards alike."), *offsets)
        return cast_exactly(values, model.dtype)

    def parts(self) -> Iterable[Leaf]:
        return self._parts

    def lengths(self, dim: int) -> NumPyArray:
        return np.concatenate([part.lengths(dim) for part in self._parts])

    def shapes(self) -> set[tuple[int, ...]]:
        return {shape for part in self._parts for shape in part.shapes()}

    def padder(self, padding: Padding, source: Leaf) -> Callable[[Index], object] | None:
        return self.model.padder(padding, source)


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
