"""The list that marks per-row Python values."""

from typing import TypeVar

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


class CopiedColumn(Column[T]):
    """A column that a node made from its private state, so writing to it reaches nothing."""

    __slots__ = ()
