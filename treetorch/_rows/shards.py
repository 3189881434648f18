"""`Shards`."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, Generic, NoReturn, TypeVar, final

import numpy as np
from torch import Tensor

from .._arguments import inputs
from .._arrays.join import end_to_end
from .._arrays.pad import Fill, PadOption, fills_for
from .._arrays.segments import Segments, join_segments
from .._arrays.sharded import Sharded
from .._tree import registry
from .._tree.builds import flatten_many
from .._tree.errors import BadArgument, Fault, verb
from .._tree.nodes.base import ROWS, HoldsArrays, Node, View
from .._tree.structure import Group, Structure, each_leaf
from .kinds import (
    ARRAY,
    COLUMN,
    CONSTANT,
    RAGGED,
    Classifier,
    Kind,
    chain,
    check_kinds,
    one_constant,
    require_rows,
)
from .ragged import segments_in
from .rows import Rows, as_rows
from .take import take_rows

T = TypeVar("T")


@final
class Shards(Generic[T]):
    """The rows of several trees of one structure, as if `cat` had joined them, but not copied.

    It serves `BatchLoader`, `iter_batches`, `TreeDataset`, `index` and `num_rows`. The rows that
    they take from it are always copies.

    Examples:
        >>> shards = tt.data.Shards([{"x": torch.arange(3)}, {"x": torch.arange(3, 5)}])
        >>> list(tt.iter_batches(shards, 4))
        [{'x': tensor([0, 1, 2, 3])}, {'x': tensor([4])}]
    """

    __module__ = "treetorch.data"  # pickles must outlive the private layout

    @verb
    def __init__(self, trees: Iterable[T]) -> None:
        self._rows = pooled_rows(inputs(trees))

    def __len__(self) -> int:
        return self._rows.count


def rows_of_data(data: object, dim: int = 0) -> Rows:
    """Of a tree or of `Shards`."""
    if not isinstance(data, Shards):
        return as_rows(data, dim)
    if dim != 0:
        raise BadArgument(ValueError, "the rows of Shards are in dimension 0. Leave dim=0.")
    return data._rows


def pooled_rows(trees: list[Any], pad: PadOption = None) -> Rows:
    """With `pad`, the other dimensions of arrays may differ, as in `cat`."""
    classifier = Classifier()
    groups, structure = flatten_many(trees, classifier.are_columns, ROWS)
    kinds = each_leaf(structure, lambda group: check_kinds(group, classifier), groups)
    each = [_rows_of_input(groups, number, structure, classifier) for number in range(len(trees))]
    bounds = np.array(list(accumulate([rows.count for rows in each], initial=0)), np.int64)

    def pool(values: Group, kind: Kind, fill: Fill | None) -> object:
        if kind == CONSTANT:
            return one_constant(values, "Put per-row values in a list.")
        if kind == COLUMN:
            return chain(values)
        if kind == RAGGED:
            parts = list(map(segments_in, values))
            is_jagged = isinstance(values[0], Tensor)
            return Sharded(_model_of_segments(parts), parts, bounds, is_jagged=is_jagged)
        fill = fill if len({array.shape[1:] for array in values}) > 1 else None
        return Sharded(_model_of_arrays(values, fill), values, bounds, fill)

    leaves = each_leaf(structure, pool, groups, kinds, fills_for(pad, structure))
    require_rows(leaves)
    return each[0].with_leaves(leaves, int(bounds[-1]))


def _rows_of_input(
    groups: list[Group], number: int, structure: Structure, classifier: Classifier
) -> Rows:
    try:
        return Rows([group[number] for group in groups], structure, classifier, any_column=True)
    except Fault as fault:
        fault.problem += f" in input {number}"
        raise


def _model_of_arrays(arrays: Group, fill: Fill | None) -> Any:
    heads: Any = [take_rows(x, ARRAY, range(min(len(x), 1)), copy=False) for x in arrays]
    joined = end_to_end(heads, "Give them the same shape, or make it a tt.Ragged.", fill)
    return take_rows(joined.detach() if isinstance(joined, Tensor) else joined, ARRAY, range(0))


def _model_of_segments(parts: list[Segments]) -> Segments:
    values = _model_of_arrays([part.values for part in parts], None)
    return join_segments([Segments(values, parts[0].offsets[:1])])


class _ShardsNode(Node[object, None]):
    def flatten(self, obj: object, view: View, holds_arrays: HoldsArrays) -> NoReturn:
        raise Fault(
            "Shards are no tree",
            "give them, by themselves, to BatchLoader, iter_batches, TreeDataset, index or "
            "num_rows. Apply anything else to each tree first, or to the batches.",
        )

    unflatten = flatten  # type: ignore[assignment]


registry.set_node(_ShardsNode(Shards, mutable=False))
