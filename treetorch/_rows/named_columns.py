"""The fields that `ragged` names in `cat` and `all_gather`."""

from typing import Any

from torch import Tensor

from .._tree.builds import flatten_many
from .._tree.classes import ARRAY_TYPES
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, brief
from .._tree.names import by_name, is_among, listed_names
from .._tree.nodes.base import ROWS
from .._tree.structure import Group, IsLeaf, Structure, each_leaf
from .ragged import Ragged


def with_named_columns(
    trees: Group, is_leaf: IsLeaf, ragged: object, dim: int = 0
) -> tuple[list[Group], Structure]:
    """`flatten_many`, with a `Column` for what each tree has at a named field."""
    names = listed_names("ragged", () if ragged is None else ragged)
    if dim != 0:
        raise BadArgument(ValueError, "a column has one dimension, so ragged needs dim=0.")
    groups, structure = flatten_many(trees, is_leaf, ROWS, is_among(names))

    def declare(values: Group, is_named: bool | None) -> Group:
        return list(map(as_column, values)) if is_named else values

    return each_leaf(structure, declare, groups, by_name("ragged", names, structure)), structure


def as_column(rows: Any) -> Column[object]:
    if isinstance(rows, (list, tuple, Ragged)) or (isinstance(rows, ARRAY_TYPES) and rows.ndim):
        return Column(rows.unbind() if isinstance(rows, Tensor) else rows)
    raise Fault(
        "ragged names a field without rows",
        f"{brief(rows)}. Name a list with one entry a row, or an array.",
    )
