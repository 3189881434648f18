"""Which kind a leaf is, and where the walk of a row verb ends."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .._arrays.lazy import Lazy
from .._arrays.segments import is_jagged
from .._tree import registry
from .._tree.builds import are_scalars
from .._tree.classes import ARRAY_TYPES
from .._tree.column import Column
from .._tree.errors import Fault, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.nodes.builtin import ListNode
from .._tree.objects import is_object_array
from .column import Listed, Objects
from .dense import Dense, Sparse
from .lazy import LazyDense, LazySegmented, is_lazy
from .leaf import Constant, Leaf
from .ragged import Jagged, Ragged, Segmented

# The nodes that row operations do not enter.
WHOLE_TYPES = (Column, Ragged)
# Whatever is of these classes tells how many rows there are. A plain list need not.
WITH_ROWS = (*ARRAY_TYPES, *WHOLE_TYPES, Lazy)

# This tells torch's pytree too, through which the FSDP of older releases finds a model's outputs.
registry.set_node(ListNode(Column))


def leaf_of(value: object, dim: int = 0) -> Leaf:
    """A new kind is a subclass of `Leaf`, and a line here."""
    if isinstance(value, Tensor):
        if value.is_sparse:
            return Sparse(value, dim)
        # Along another dimension, torch knows what to do with a jagged tensor.
        return Jagged(value) if dim == 0 and is_jagged(value) else Dense(value, dim)
    if isinstance(value, np.ndarray):
        return (Objects if value.ndim == 1 and is_object_array(value) else Dense)(value, dim)
    if type(value) is list or isinstance(value, Column):
        return Listed(value, dim)
    if is_lazy(value):
        return (LazyDense if type(value) is Lazy else LazySegmented)(value, dim)
    return Segmented(value, dim) if type(value) is Ragged else Constant(value, dim)


class Classifier(HiddenArrays):
    """Tells columns from nodes, for one call of a verb."""

    longest_list = 0  # the length of the longest list that `may_be_column` found to be a node

    def may_be_column(self, value: object) -> bool:
        """An empty list may be a column without rows, or just an empty list."""
        if type(value) is list and not are_scalars(value) and self.finds(value):
            self.longest_list = max(self.longest_list, len(value))
            return False
        return type(value) is list or isinstance(value, WHOLE_TYPES)

    def is_column(self, value: object) -> bool:
        if type(value) is list:
            return len(value) > 0 and (are_scalars(value) or not self.finds(value))
        return isinstance(value, WHOLE_TYPES)

    def are_columns(self, group: Sequence[object]) -> bool:
        """Whether these inputs are columns. An empty list could be a node, so the others decide."""
        first = group[0]
        if not isinstance(first, list):
            return type(first) is Ragged
        if first:
            return self.may_be_column(first)
        return any(self.is_column(x) or isinstance(x, ARRAY_TYPES) for x in group)

    def leaf(self, value: object, dim: int = 0) -> Leaf:
        """`leaf_of`, which refuses a constant that hides arrays."""
        leaf = leaf_of(value, dim)
        if type(leaf) is Constant:
            self.refuse(value)
        return leaf

    def first_of(self, values: Sequence[object], dim: int = 0) -> Leaf:
        """The leaf of the first input, whose kind the others must have."""
        leaf = self.leaf(values[0], dim)
        for position, value in enumerate(values):
            if not leaf.is_alike(value):
                raise kind_differs(position, value, values[0])
        return leaf


def count_of(value: object, dim: int = 0) -> int | None:
    """The rows of any value, or None if it has none along `dim`."""
    try:
        count: int | None = leaf_of(value, dim).count()
    except Fault:
        return None
    return count


def require_rows(values: Sequence[object]) -> None:
    """A bare list of numbers may be anything, so it does not tell how many rows there are."""
    for value in values:
        entries = (x for x in value if x is not None) if type(value) is list else iter(())
        if isinstance(value, WITH_ROWS) or isinstance(next(entries, None), (str, bytes)):
            return
    raise Fault(
        "no array",
        "the tree holds no array, Ragged, Column or list of strings, so it has no rows. "
        "tt.collate makes tensors of numbers, and tt.Ragged.from_rows takes a list of sequences.",
    )


def wrong_column_length(length: int, rows: int, where: str = "") -> Fault:
    return Fault(
        f"a column of the wrong length{where}",
        f"{length} values for {rows} rows. A list without arrays holds one value a row; "
        "make it a tuple or a tt.static field if it is a constant.",
    )
