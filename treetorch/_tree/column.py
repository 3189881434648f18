"""The list that marks per-row Python values."""

from typing import Any, SupportsIndex, TypeVar

import torch

T = TypeVar("T")


class Column(list[T]):
    """A list with one value a row, such as file names or tensors of different shapes.

    Row operations select and join its entries, and `to` moves the tensors in it.

    Examples:
        >>> boxes = tt.Column([torch.zeros(2, 4), torch.zeros(5, 4)])
        >>> tt.index({"label": torch.tensor([7, 8]), "boxes": boxes}, 1)["boxes"].shape
        torch.Size([5, 4])
    """

    __slots__ = ()
    __module__ = "treetorch"  # pickles must outlive the private layout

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
