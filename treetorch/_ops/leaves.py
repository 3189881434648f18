"""The three kinds of value that row operations see: arrays, columns and constants."""

from collections.abc import Sequence
from typing import Any

from .._engine.classes import ARRAY_TYPES, TORCH_STATE_TYPES
from .._engine.column import Column
from .._engine.contents import holds_arrays
from .._engine.errors import Fault, brief, differs, kind_differs
from .._engine.metadata import same
from .._engine.nodes.base import RESHAPE, ROWS
from .._engine.registry import node_of, role_of

ARRAY, COLUMN, CONSTANT = "array", "column", "constant"


def view_along(dim: int) -> str:
    return ROWS if dim == 0 else RESHAPE


def has_arrays(value: Any) -> bool:
    return holds_arrays(value, role_of)


def may_be_column(value: Any) -> bool:
    """An empty list may be a column without rows, or just an empty list."""
    return isinstance(value, Column) or (type(value) is list and not has_arrays(value))


def is_column(value: Any) -> bool:
    return may_be_column(value) and (len(value) > 0 or isinstance(value, Column))


def kind_of(leaf: Any) -> str:
    if isinstance(leaf, ARRAY_TYPES):
        return ARRAY
    if type(leaf) is list or isinstance(leaf, Column):
        return COLUMN
    refuse_hidden_arrays(leaf)
    return CONSTANT


def column_like(model: Any, values: Any) -> list[Any]:
    return Column(values) if isinstance(model, Column) else list(values)


def refuse_hidden_arrays(leaf: Any) -> None:
    if not isinstance(leaf, TORCH_STATE_TYPES) and has_arrays(leaf):
        name = type(leaf).__name__
        raise Fault(
            f"{name} hides arrays",
            f"it is not a node, so they would be left out. Call tt.register({name}) to include "
            f"them, or tt.register_leaf({name}) to pass it along whole.",
        )


def one_constant(values: Sequence[Any], hint: str = "") -> Any:
    """The value that all inputs must have."""
    first = values[0]
    for position, value in enumerate(values):
        if value is first:
            continue
        if isinstance(value, ARRAY_TYPES) or node_of(type(value)) is not None:
            raise kind_differs(position, value, first)
        if not same(first, value):
            raise differs(
                position,
                f"{brief(value)} against {brief(first)}. A constant must be equal in all inputs. "
                f"{hint}".rstrip(),
            )
    return first


def no_array() -> Fault:
    return Fault(
        "no array",
        "the tree holds no tensor or NumPy array, so it has no rows. "
        "tt.collate makes tensors of numbers, and columns of the rest.",
    )


def wrong_column_length(length: int, rows: int, where: str = "") -> Fault:
    return Fault(
        f"a column of the wrong length{where}",
        f"{length} values for {rows} rows. A list without arrays holds one value a row; "
        "make it a tuple or a tt.static field if it is a constant.",
    )
