"""The list that marks per-row Python values."""

import sys
from collections.abc import Iterator
from typing import Any, SupportsIndex, TypeVar, overload

import torch
from torch.compiler import is_dynamo_compiling

T = TypeVar("T")

BOOL_INDEX = (
    "a bool is no index. Comparing a Column, a list or a Ragged with one value gives one bool. For "
    "a mask, compare each row: [x != value for x in column], or "
    "[bool((row != value).any()) for row in ragged]."
)


def rows_for_lightning(count: int) -> Iterator[Any] | None:
    """If Lightning is calling `__iter__` to guess the size of a batch, a tensor that shows it.

    It would take the length of the first row, and weight what `self.log` is given by that.
    """
    if is_dynamo_compiling():
        return None
    caller = sys._getframe(1).f_back
    is_guess = caller is not None and caller.f_code.co_name == "_extract_batch_size"
    return iter([torch.empty(count, 0)]) if is_guess else None


class Column(list[T]):
    """A list with one value a row, such as file names or tensors of different shapes.

    Row operations select and join its entries, and `to` moves the tensors in it. A slice of it
    is a `Column` too.

    Examples:
        >>> boxes = tt.Column([torch.zeros(2, 4), torch.zeros(5, 4)])
        >>> tt.index({"label": torch.tensor([7, 8]), "boxes": boxes}, 1)["boxes"].shape
        torch.Size([5, 4])
    """

    __slots__ = ()

    # A plain list of arrays would be taken for a node, so what is made of a column is a column.
    @overload
    def __getitem__(self, idx: SupportsIndex, /) -> T: ...
    @overload
    def __getitem__(self, idx: slice, /) -> "Column[T]": ...
    def __getitem__(self, idx: Any, /) -> Any:
        if type(idx) is bool:
            raise TypeError(f"Column: {BOOL_INDEX}")
        taken = super().__getitem__(idx)
        return Column(taken) if type(idx) is slice else taken

    def __iter__(self) -> Iterator[T]:
        return rows_for_lightning(len(self)) or super().__iter__()

    def __add__(self, other: list[Any], /) -> "Column[Any]":
        return Column([*self, *other]) if isinstance(other, list) else NotImplemented

    def __mul__(self, times: SupportsIndex, /) -> "Column[T]":
        return Column(list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: SupportsIndex, /) -> "Column[T]":
        return super().__imul__(times)  # Python would call `__mul__`, which makes a new column

    def copy(self) -> "Column[T]":
        return Column(self)

    def __repr__(self) -> str:
        return f"Column({super().__repr__()})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # `torch.load` appends to exact lists only, so the entries go as the state.
        return (Column, (), list(self)) if type(self) is Column else super().__reduce_ex__(protocol)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list):
            self.extend(state)
            return
        for attributes in state if isinstance(state, tuple) else (state,):  # of a subclass
            for name, value in (attributes or {}).items():
                object.__setattr__(self, name, value)


torch.serialization.add_safe_globals([Column])


class CopiedColumn(Column[T]):
    """A column that a node made from its private state, so writing to it reaches nothing."""

    __slots__ = ()


class PaddedColumn(Column[T]):
    """Joined `CopiedColumn`s, whose node is to pad them on that `side` as far as its tensors."""

    __slots__ = ("side",)
    side: str
