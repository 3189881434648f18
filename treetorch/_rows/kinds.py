"""The kinds of value that row operations see: arrays, ragged ones, columns and constants."""

from collections.abc import Iterable, Sequence
from typing import Final, Literal

from .._arrays.segments import is_jagged
from .._arrays.sharded import Sharded
from .._tree.builds import are_scalars
from .._tree.classes import ARRAY_TYPES
from .._tree.column import Column
from .._tree.equality import same
from .._tree.errors import Fault, brief, differs, kind_differs
from .._tree.hidden import HiddenArrays
from .._tree.nodes.base import RESHAPE, ROWS, Purpose
from .._tree.registry import is_node
from .._tree.tracing import inherited
from .ragged import Ragged

Kind = Literal["array", "ragged", "column", "constant"]
ARRAY: Final = "array"
RAGGED: Final = "ragged"  # a `Ragged`, or a jagged tensor
COLUMN: Final = "column"
CONSTANT: Final = "constant"

# The nodes that row operations do not enter. The predicates below count both as columns.
WHOLE_TYPES = (Column, Ragged)


class Classifier(HiddenArrays):
    """Tells the kinds apart, for one call of a verb."""

    longest_list = 0  # of those that `are_columns` and `may_be_column` found to be nodes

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

    def starts_with_column(self, group: Sequence[object]) -> bool:
        return self.is_column(group[0])

    def are_columns(self, group: Sequence[object]) -> bool:
        """Whether these inputs are leaves. An empty list could be a node, so the others decide."""
        first = group[0]
        if not isinstance(first, list):
            return type(first) is Ragged
        if first:
            return self.may_be_column(first)
        return any(self.is_column(x) or isinstance(x, ARRAY_TYPES) for x in group)

    def kind_of(self, leaf: object) -> Kind:
        if isinstance(leaf, ARRAY_TYPES):
            return RAGGED if is_jagged(leaf) else ARRAY
        if type(leaf) is list or isinstance(leaf, Column):
            return COLUMN
        if type(leaf) is Ragged:
            return RAGGED
        self.refuse(leaf)
        return CONSTANT


def purpose_along(dim: int) -> Purpose:
    return ROWS if dim == 0 else RESHAPE


def column_like(model: list[object], values: Iterable[object]) -> list[object]:
    return Column(values) if isinstance(model, Column) else list(values)


def entries_at(column: list[object], positions: Iterable[int]) -> list[object]:
    # The method of `list` is several times as fast as that of `Column`.
    return column_like(column, map(inherited(list, "__getitem__", column), positions))


def check_kinds(values: Sequence[object], classifier: Classifier) -> Kind:
    """The kind that all inputs must have at one leaf. `one_constant` judges constants."""
    first = values[0]
    kind = classifier.kind_of(first)
    for position, value in enumerate(values if kind != CONSTANT else ()):
        if type(value) is list:
            is_alike = kind == COLUMN and classifier.may_be_column(value)
        elif kind == RAGGED:
            is_alike = type(value) is type(first)
        else:
            is_alike = isinstance(value, Column if kind == COLUMN else ARRAY_TYPES)
        if not is_alike:
            raise kind_differs(position, value, first)
    return kind


def chain(columns: Sequence[list[object]]) -> list[object]:
    chained: list[object] = []
    for column in columns:
        chained += column
    return Column(chained) if any(isinstance(x, Column) for x in columns) else chained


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


def require_rows(leaves: Sequence[object]) -> None:
    """A bare list of numbers may be anything, so it does not tell how many rows there are."""
    for leaf in leaves:
        if isinstance(leaf, (*ARRAY_TYPES, *WHOLE_TYPES, Sharded)) or _is_text(leaf):
            return
    raise Fault(
        "no array",
        "the tree holds no array, Ragged, Column or list of strings, so it has no rows. "
        "tt.collate makes tensors of numbers, and tt.Ragged.from_rows takes a list of sequences.",
    )


def _is_text(leaf: object) -> bool:
    entries = leaf if type(leaf) is list else ()
    return isinstance(next((x for x in entries if x is not None), None), (str, bytes))


def check_ragged_dim(dim: int) -> None:
    if dim != 0:
        raise Fault("a Ragged", f"its rows are in dimension 0, not {dim}. Call padded().")


def wrong_column_length(length: int, rows: int, where: str = "") -> Fault:
    return Fault(
        f"a column of the wrong length{where}",
        f"{length} values for {rows} rows. A list without arrays holds one value a row; "
        "make it a tuple or a tt.static field if it is a constant.",
    )
