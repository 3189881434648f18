"""A tree seen as rows."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .._arrays.basics import refuse_strided_nested
from .._tree.builds import flatten, unflatten, unflatten_many
from .._tree.classes import Array
from .._tree.errors import Fault
from .._tree.nodes.base import Purpose
from .._tree.structure import Structure, each_leaf, leaf_paths
from .guesses import refuse_row_long_constants
from .kinds import (
    ARRAY,
    COLUMN,
    CONSTANT,
    RAGGED,
    Classifier,
    Kind,
    check_ragged_dim,
    purpose_along,
    require_rows,
    wrong_column_length,
)


class Rows:
    """A flattened tree whose arrays and columns are checked to have `count` rows along `dim`.

    With `any_column`, a list of numbers is enough to tell the rows.
    """

    def __init__(
        self,
        leaves: list[Any],
        structure: Structure,
        classifier: Classifier,
        dim: int = 0,
        *,
        any_column: bool = False,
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
        if dim:  # along another dimension, torch knows what to do with a jagged tensor
            self.kinds = [
                ARRAY if isinstance(x, Tensor) else k
                for x, k in zip(leaves, self.kinds, strict=True)
            ]
        if ARRAY not in self.kinds and not (any_column and COLUMN in self.kinds):
            require_rows(leaves)
        counts = each_leaf(structure, self._count_in, leaves, self.kinds)
        first = self.kinds.index(next(k for k in (ARRAY, RAGGED, COLUMN) if k in self.kinds))
        self.count = counts[first] or 0
        for position, count in enumerate(counts):
            if count is not None and count != self.count:
                raise self._unequal(first, position, count)

    def unless_ambiguous(self) -> "Rows":
        """For a tree that a user gave. A piece that was cut from it has no doubt left to raise."""
        if CONSTANT in self.kinds or COLUMN in self.kinds:
            refuse_row_long_constants(self.structure, self.leaves, self.count)
        return self

    def _count_in(self, leaf: Array, kind: Kind) -> int | None:
        if kind == RAGGED:
            check_ragged_dim(self.dim)
        if kind != ARRAY:
            return None if kind == CONSTANT else len(leaf)
        refuse_strided_nested([leaf])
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
                "Make an array that all rows share a tt.static field, or keep it outside the tree. "
                "Wrap a list with one array a row in tt.Column.",
            )
        fault.prepend(paths[position])
        return fault

    def map(
        self, on_array: Callable[[Any], object], on_column: Callable[[list[object]], object]
    ) -> list[Any]:
        """The leaves after the two functions. `on_array` gets the ragged ones too."""
        if COLUMN not in self.kinds and CONSTANT not in self.kinds:
            return each_leaf(self.structure, on_array, self.leaves)

        def apply(leaf: Any, kind: Kind) -> object:
            if kind == CONSTANT:
                return leaf
            return on_column(leaf) if kind == COLUMN else on_array(leaf)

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
    tree: object, dim: int = 0, purpose: Purpose | None = None, *, any_column: bool = False
) -> Rows:
    return flatten_rows(tree, dim, purpose, any_column=any_column).unless_ambiguous()


def flatten_rows(
    tree: object, dim: int = 0, purpose: Purpose | None = None, *, any_column: bool = False
) -> Rows:
    classifier = Classifier()
    leaves, structure = flatten(tree, classifier.is_column, purpose or purpose_along(dim))
    return Rows(leaves, structure, classifier, dim, any_column=any_column)
