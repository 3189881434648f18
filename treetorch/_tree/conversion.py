"""What `to` and its like do to leaves, for the tree and the graph to share."""

import abc
from collections.abc import Callable

from torch import Tensor

# The names and values of the attributes of a tensor that stays as it is. Empty if none does.
Fitting = tuple[tuple[str, object], ...]
# What becomes of a plain tensor, unless it is fitting.
TensorRule = tuple[Callable[[Tensor], object], Fitting]


class Conversion(abc.ABC):
    """The work of one call."""

    @abc.abstractmethod
    def convert(self, leaf: object) -> object: ...

    def rule(self) -> TensorRule:
        """`convert` for plain tensors, at its fastest."""
        return self.convert, ()

    def enters(self, leaf: object) -> bool:
        """Whether `leaf` is not converted, but has its attributes converted in place."""
        return False

    def affects(self, attribute: object) -> bool:
        """Whether an attribute of an object that is entered holds anything to convert."""
        return True

    def finish(self) -> None:  # noqa: B027 (most have nothing left to do)
        """Do what cannot be undone, now that all else has worked."""
