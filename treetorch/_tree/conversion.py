"""What `to` and its like do to leaves, for the tree and the graph to share."""

import abc
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from .hidden import Reach

# The names and values of the attributes of a tensor that stays as it is. Empty if none does.
Fitting = tuple[tuple[str, object], ...]
# What becomes of a plain tensor, unless it is fitting, or has one of the dtypes that come last.
TensorRule = tuple[Callable[[Tensor], object], Fitting, Collection[torch.dtype]]


class Conversion(abc.ABC):
    """The work of one call."""

    copies = False  # whether it copies an object before entering it, to leave the input as it is
    reach: Reach | None = None  # made on first use, since most trees have no need of it
    place: tuple[str, str] | None = None  # the `TracedPlace` of the leaf that is converted

    @abc.abstractmethod
    def convert(self, leaf: object) -> object: ...

    def rule(self) -> TensorRule:
        """`convert` for plain tensors, at its fastest."""
        return self.convert, (), ()

    def enters(self, leaf: object) -> bool:
        """Whether `leaf` is not converted itself, but has its attributes or entries converted."""
        return False

    def wants(self, cls: type) -> bool:
        """Whether it acts on the instances of `cls`, wherever an object holds them."""
        return issubclass(cls, Tensor)

    def affects(self, value: object) -> bool:
        if self.reach is None:
            self.reach = Reach(self.wants)
        return self.reach.finds(value)

    def finish(self) -> None:  # noqa: B027 (most have nothing left to do)
        """Do what cannot be undone, now that all else has worked."""
