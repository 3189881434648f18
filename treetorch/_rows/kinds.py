"""The three kinds of value that row operations see: arrays, columns and constants."""

from collections.abc import Iterable, Sequence
from typing import Final, Literal

from .._tree.builds import are_scalars
from .._tree.classes import ARRAY_TYPES
from .._tree.column import Column
from .._tree.equality import same
from .._tree.errors import Fault, brief, differs, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.nodes.base import RESHAPE, ROWS, View
from .._tree.registry import is_node

Kind = Literal["array", "column", "constant"]
ARRAY: Final = "array"
COLUMN: Final = "column"
CONSTANT: Final = "constant"


class Classifier(HiddenArrays):
    """Tells the kinds apart, for one call of a verb."""

    longest_list = 0  # of those that `are_columns` and `may_be_column` found to be nodes

    def may_be_column(self, value: object) -> bool:
        """An empty list may be a column without rows, or just an empty list."""
        if type(value) is list and not are_scalars(value) and self.finds(value):
            self.longest_list = max(self.longest_list, len(value))
            return False
        return type(value) is list or isinstance(value, Column)

    def is_column(self, value: object) -> bool:
        if type(value) is list:
            return len(value) > 0 and (are_scalars(value) or not self.finds(value))
        return isinstance(value, Column)

    def starts_with_column(self, group: Sequence[object]) -> bool:
        return self.is_column(group[0])

    def are_columns(self, group: Sequence[object]) -> bool:
        """Of inputs to join. One without rows does not tell."""
        first = group[0]
        if not isinstance(first, list):
            return False
        return self.may_be_column(first) if first else any(map(self.is_column, group))

    def kind_of(self, leaf: object) -> Kind:
        if isinstance(leaf, ARRAY_TYPES):
            return ARRAY
        if type(leaf) is list or isinstance(leaf, Column):
            return COLUMN
        self.refuse(leaf)
        return CONSTANT


def view_along(dim: int) -> View:
    return ROWS if dim == 0 else RESHAPE


def column_like(model: list[object], values: Iterable[object]) -> list[object]:
    return Column(values) if isinstance(model, Column) else list(values)


def one_constant(values: Sequence[object], hint: str = "") -> object:
    """The value that all inputs must have."""
    first = values[0]
    for position, value in enumerate(values):
        if value is first:
            continue
        if isinstance(value, ARRAY_TYPES) or is_node(value):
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
