"""`pin_memory`, `detach`, `to_numpy` and `from_numpy`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from .._arrays.interop import as_tensor, is_numeric, with_own_values
from .._arrays.lazy import Lazy, not_in_memory
from .._tree.classes import ATOM_TYPES, Fields
from .._tree.conversion import Conversion, TensorRule
from .._tree.errors import Fault, verb
from .._tree.graph import Graph, convert_tree
from .._tree.hidden import HiddenArrays
from .._tree.objects import entries_of, is_object_array
from .own_methods import has_method, private_copy

K = TypeVar("K")
T = TypeVar("T")

Numbers = np.ndarray[Any, np.dtype[np.number[Any] | np.bool_]]


@verb
def pin_memory(tree: T) -> T:
    """Copy every CPU tensor in `tree` to pinned memory. Needs an accelerator, as in torch."""
    return convert_tree(tree, _EachTensor(_pin, "pin_memory"))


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
    return convert_tree(tree, _ToNumpy())


def ready_to_send(tree: T) -> T:
    """`detach`, for a tree whose bytes go to other ranks."""
    return convert_tree(tree, _EachTensor(lambda x: with_own_values(x).detach(), "detach"))


@overload
def from_numpy(tree: Numbers) -> Tensor: ...
@overload
def from_numpy(tree: Fields) -> Fields: ...
@overload
def from_numpy(tree: dict[K, Any]) -> dict[K, Any]: ...
@overload
def from_numpy(tree: object) -> Any: ...
@verb
def from_numpy(tree: object) -> Any:
    """Turn every numeric NumPy array into a tensor. Arrays of strings and objects stay arrays.

    Memory is shared, unless the array is read-only, reversed or in a foreign byte order.

    Examples:
        >>> tt.from_numpy({"x": np.arange(2), "names": np.array(["a", "b"])})
        {'x': tensor([0, 1]), 'names': array(['a', 'b'], dtype='<U1')}
    """
    return convert_tree(tree, _FromNumpy())


class _EachTensor(Conversion):
    """Tensors stay tensors, so it converts copies of plain objects, and calls their `method`."""

    copies = True

    def __init__(self, change: Callable[[Tensor], object], method: str = "") -> None:
        self.change = change
        self.method = method

    @functools.cached_property
    def copier(self) -> Graph:
        return Graph(_EachTensor(self.change), in_place=False)

    def wants(self, cls: type) -> bool:
        return issubclass(cls, (Tensor, Lazy)) or has_method(cls, self.method)

    def enters(self, leaf: object) -> bool:
        return not self.wants(type(leaf)) and self.affects(leaf)

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return self.change(leaf)
        if type(leaf) is Lazy:
            raise not_in_memory()
        if has_method(type(leaf), self.method):
            return getattr(private_copy(leaf, self.copier), self.method)()
        return leaf

    def rule(self) -> TensorRule:
        return self.change, (), ()


class _Detach(_EachTensor):
    def __init__(self) -> None:
        self.change, self.method = _detach, "detach"

    def rule(self) -> TensorRule:
        return Tensor.detach, (), ()  # only a subclass can have another


class _BetweenLibraries(Conversion):
    """The methods of a plain object would not expect the other kind of array, so it is refused."""

    def __init__(self) -> None:
        self.hidden = HiddenArrays()

    def enters(self, leaf: object) -> bool:
        return is_object_array(leaf) and self.affects(entries_of(leaf))

    def convert(self, leaf: object) -> object:
        if not isinstance(leaf, ATOM_TYPES):
            self.hidden.refuse(leaf)
        return leaf


class _ToNumpy(_BetweenLibraries):
    def convert(self, leaf: object) -> object:
        return _to_numpy(leaf) if isinstance(leaf, Tensor) else super().convert(leaf)

    def rule(self) -> TensorRule:
        return _to_numpy, (), ()


class _FromNumpy(_BetweenLibraries):
    def wants(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray)

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, np.ndarray) and is_numeric(leaf):
            return as_tensor(leaf)
        return super().convert(leaf)


def _pin(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor


def _detach(tensor: Tensor) -> Tensor:
    return tensor.detach()


def _to_numpy(tensor: Tensor) -> object:
    if tensor.dtype == torch.bfloat16:
        raise Fault(
            "NumPy has no bfloat16",
            "cast first, with tt.to(tree, torch.float32, floating_only=True).",
        )
    return with_own_values(tensor).numpy(force=True)
