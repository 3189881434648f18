"""A tree seen as rows."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .._engine.errors import Fault, reports_paths
from .._engine.flatten import flatten
from .._engine.treedef import TreeDef, each_leaf, leaf_paths, unflatten, unflatten_many
from .arguments import integer
from .leaves import (
    ARRAY,
    COLUMN,
    CONSTANT,
    is_column,
    kind_of,
    no_array,
    view_along,
    wrong_column_length,
)


class Rows:
    """A flattened tree whose arrays and columns are checked to have `count` rows along `dim`."""

    def __init__(
        self, leaves: list[Any], treedef: TreeDef, dim: int = 0, *, needs_array: bool = True
    ) -> None:
        self.leaves, self.treedef, self.dim = leaves, treedef, dim
        sizes = [x.shape[0] for x in leaves if type(x) is Tensor and not dim and x.ndim]
        if sizes and sizes == sizes[:1] * len(leaves):  # the usual case
            self.kinds, self.count = [ARRAY] * len(leaves), sizes[0]
            return
        self.kinds = each_leaf(treedef, kind_of, leaves)
        if ARRAY not in self.kinds and (needs_array or COLUMN not in self.kinds):
            raise no_array()
        sizes = each_leaf(treedef, self._size, leaves, self.kinds)
        first = self.kinds.index(ARRAY if ARRAY in self.kinds else COLUMN)
        self.count = sizes[first]
        for position, size in enumerate(sizes):
            if size is not None and size != self.count:
                raise self._unequal(first, position, size)

    def _size(self, leaf: Any, kind: str) -> int | None:
        if kind != ARRAY:
            return None if kind == CONSTANT else len(leaf)
        if not -leaf.ndim <= self.dim < leaf.ndim:
            raise Fault(
                f"a {leaf.ndim}-d array",
                f"it has no dimension {self.dim} to take rows from. Give it one, "
                "or make it a constant: a Python number or a tt.static field.",
            )
        return leaf.shape[self.dim]  # type: ignore[no-any-return]

    def _unequal(self, first: int, position: int, size: int) -> Fault:
        paths = leaf_paths(self.treedef)
        if self.kinds[position] == COLUMN:
            fault = wrong_column_length(size, self.count)
        else:
            fault = Fault(
                "unequal row counts",
                f"{size} rows against {self.count} at {paths[first]}. "
                "Make an array that all rows share a tt.static field, or keep it outside the tree.",
            )
        fault.prepend(paths[position])
        return fault

    def map(self, on_array: Callable[[Any], Any], on_column: Callable[[Any], Any]) -> list[Any]:
        """The leaves after the two functions. Constants stay as they are."""
        if COLUMN not in self.kinds and CONSTANT not in self.kinds:
            return each_leaf(self.treedef, on_array, self.leaves)

        def apply(leaf: Any, kind: str) -> Any:
            if kind == CONSTANT:
                return leaf
            return on_array(leaf) if kind == ARRAY else on_column(leaf)

        return each_leaf(self.treedef, apply, self.leaves, self.kinds)

    def with_leaves(self, leaves: list[Any], count: int) -> "Rows":
        rows = copy.copy(self)
        rows.leaves, rows.count = leaves, count
        return rows

    def build(self, leaves: Sequence[Any]) -> Any:
        return unflatten(self.treedef, leaves)

    def build_many(self, pieces: Sequence[Any], count: int) -> list[Any]:
        """`count` trees, from that many pieces of each array and column, and the constants."""
        columns = [
            [piece] * count if kind == CONSTANT else piece
            for piece, kind in zip(pieces, self.kinds, strict=True)
        ]
        return list(unflatten_many(self.treedef, columns, count)) if count else []


def as_rows(tree: Any, dim: int = 0, view: str | None = None, *, needs_array: bool = True) -> Rows:
    leaves, treedef = flatten(tree, is_column, view or view_along(dim))
    return Rows(leaves, treedef, dim, needs_array=needs_array)


@reports_paths
def num_rows(tree: Any, dim: int = 0) -> int:
    """The number of rows, which all arrays and columns of `tree` must share.

    Examples:
        >>> tt.num_rows({"x": torch.zeros(3, 5), "names": ["a", "b", "c"], "split": "train"})
        3
    """
    return as_rows(tree, integer("num_rows", "dim", dim)).count
