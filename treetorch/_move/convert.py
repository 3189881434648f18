"""`pin_memory`, `detach`, `to_numpy` and `from_numpy`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arrays.basics import as_tensor, is_numeric
from .._tree.classes import ARRAY_TYPES, ATOM_TYPES
from .._tree.conversion import Conversion, TensorRule
from .._tree.errors import Fault, verb
from .._tree.hidden import HiddenArrays
from .pipeline import convert_tree

T = TypeVar("T")


@verb
def pin_memory(tree: T) -> T:
    """Copy every CPU tensor in `tree` to pinned memory. Needs an accelerator, as in torch."""
    return convert_tree(
        tree, _EachTensor(lambda x: x.pin_memory() if x.is_cpu else x, "pin_memory")
    )


@verb
def detach(tree: T) -> T:
    """Detach every tensor in `tree` from its graph.

    Examples:
        >>> tt.detach({"loss": torch.ones(1, requires_grad=True)})
        {'loss': tensor([1.])}
    """
    return convert_tree(tree, _Detach())


@verb
def to_numpy(tree: object) -> Any:
    """Turn every tensor into a NumPy array, detached and on the CPU. Shares memory if it can.

    Examples:
        >>> tt.to_numpy({"x": torch.ones(2, requires_grad=True), "name": "a"})
        {'x': array([1., 1.], dtype=float32), 'name': 'a'}
    """
    return convert_tree(tree, _EachTensor(_to_numpy))


@verb
def from_numpy(tree: object) -> Any:
    """Turn every numeric NumPy array into a tensor. Arrays of strings and objects stay.

    Memory is shared, unless the array is read-only, reversed or in a foreign byte order.

    Examples:
        >>> tt.from_numpy({"x": np.arange(2), "names": np.array(["a", "b"])})
        {'x': tensor([0, 1]), 'names': array(['a', 'b'], dtype='<U1')}
    """
    return convert_tree(tree, _FromNumpy())


class _ArraysOnly(Conversion):
    """Passes a leaf along, or has it converted by its own `method`, unless it hides arrays."""

    def __init__(self, method: str = "") -> None:
        self.method = method
        self.hidden = HiddenArrays()

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, ARRAY_TYPES + ATOM_TYPES):
            return leaf
        if self.method and callable(getattr(type(leaf), self.method, None)):
            return getattr(leaf, self.method)()
        self.hidden.refuse(leaf)
        return leaf


class _EachTensor(_ArraysOnly):
    def __init__(self, change: Callable[[Tensor], object], method: str = "") -> None:
        super().__init__(method)
        self.change = change

    def convert(self, leaf: object) -> object:
        return self.change(leaf) if isinstance(leaf, Tensor) else super().convert(leaf)

    def rule(self) -> TensorRule:
        return self.change, ()


class _Detach(_EachTensor):
    def __init__(self) -> None:
        super().__init__(lambda tensor: tensor.detach(), "detach")

    def rule(self) -> TensorRule:
        return Tensor.detach, ()  # only a subclass can have another


class _FromNumpy(_ArraysOnly):
    def convert(self, leaf: object) -> object:
        if isinstance(leaf, np.ndarray) and is_numeric(leaf):
            return as_tensor(leaf)
        return super().convert(leaf)


def _to_numpy(tensor: Tensor) -> object:
    if tensor.dtype == torch.bfloat16:
        raise Fault(
            "NumPy has no bfloat16",
            "cast first, with tt.to(tree, torch.float32, floating_only=True).",
        )
    return tensor.numpy(force=True)
