"""A tree seen as rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import integer
from .._tree.builds import flatten, unflatten, unflatten_many
from .._tree.classes import Array
from .._tree.errors import Fault, verb
from .._tree.nodes.base import View
from .._tree.structure import Structure, each_leaf, leaf_paths
from .._tree.treedef import TreeDef, structure_in
from .guesses import note_tuples_of_text
from .kinds import (
    ARRAY,
    COLUMN,
    CONSTANT,
    Classifier,
    Kind,
    no_array,
    view_along,
    wrong_column_length,
)


class Rows:
    """A flattened tree whose arrays and columns are checked to have `count` rows along `dim`."""

    def __init__(
        self,
        leaves: list[Any],
        structure: Structure,
        classifier: Classifier,
        dim: int = 0,
        *,
        needs_array: bool = True,
    ) -> None:
        self.leaves, self.structure, self.dim = leaves, structure, dim
        self.kinds: list[Kind]
        self.count: int
        try:
            sizes = [x.shape[0] for x in leaves if type(x) is Tensor and not dim and x.ndim]
        except RuntimeError:  # a nested tensor, which is reported below
            sizes = []
        if sizes and sizes == sizes[:1] * len(leaves):  # the usual case
            self.kinds, self.count = [ARRAY] * len(leaves), sizes[0]
            return
        self.kinds = each_leaf(structure, classifier.kind_of, leaves)
        if ARRAY not in self.kinds and (needs_array or COLUMN not in self.kinds):
            raise no_array()
        counts = each_leaf(structure, self._count_in, leaves, self.kinds)
        first = self.kinds.index(ARRAY if ARRAY in self.kinds else COLUMN)
        self.count = counts[first] or 0
        for position, count in enumerate(counts):
            if count is not None and count != self.count:
                raise self._unequal(first, position, count)
        if len(leaves) > self.count:
            note_tuples_of_text(structure, leaves, self.count)

    def __getstate__(self) -> dict[str, object]:
        state = dict(vars(self))
        state["treedef"] = TreeDef(state.pop("structure"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.structure = structure_in(vars(self).pop("treedef"))

    def _count_in(self, leaf: Array, kind: Kind) -> int | None:
        if kind != ARRAY:
            return None if kind == CONSTANT else len(leaf)
        if isinstance(leaf, Tensor) and leaf.is_nested and leaf.layout is torch.strided:
            raise Fault("a strided nested tensor", "it has no shape. Pass tt.Column(x.unbind()).")
        if not -leaf.ndim <= self.dim < leaf.ndim:
            raise Fault(
                f"a {leaf.ndim}-d array",
                f"it has no dimension {self.dim} to take rows from. Give it one, "
                "or make it a constant: a Python number or a tt.static field.",
            )
        return leaf.shape[self.dim]

    def _unequal(self, first: int, position: int, size: int) -> Fault:
        paths = leaf_paths(self.structure)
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

    def map(
        self, on_array: Callable[[Array], object], on_column: Callable[[list[object]], object]
    ) -> list[Any]:
        """The leaves after the two functions. Constants stay as they are."""
        if COLUMN not in self.kinds and CONSTANT not in self.kinds:
            return each_leaf(self.structure, on_array, self.leaves)

        def apply(leaf: Any, kind: Kind) -> object:
            if kind == CONSTANT:
                return leaf
            return on_array(leaf) if kind == ARRAY else on_column(leaf)

        return each_leaf(self.structure, apply, self.leaves, self.kinds)

    def with_leaves(self, leaves: list[object], count: int) -> "Rows":
        rows = object.__new__(Rows)
        vars(rows).update(vars(self), leaves=leaves, count=count)
        return rows

    def build(self, leaves: list[object]) -> Any:
        return unflatten(self.structure, leaves)

    def build_many(self, pieces: Sequence[Any], count: int) -> list[Any]:
        """`count` trees, from that many pieces of each array and column, and the constants."""
        groups = [
            [piece] * count if kind == CONSTANT else piece
            for piece, kind in zip(pieces, self.kinds, strict=True)
        ]
        return unflatten_many(self.structure, groups, count)


def as_rows(
    tree: object, dim: int = 0, view: View | None = None, *, needs_array: bool = True
) -> Rows:
    classifier = Classifier()
    leaves, structure = flatten(tree, classifier.is_column, view or view_along(dim))
    return Rows(leaves, structure, classifier, dim, needs_array=needs_array)


@verb
def num_rows(tree: object, dim: int = 0) -> int:
    """The number of rows, which all arrays and columns of `tree` must share.

    Examples:
        >>> tt.num_rows({"x": torch.zeros(3, 5), "names": ["a", "b", "c"], "split": "train"})
        3
    """
    return as_rows(tree, integer("dim", dim)).count
