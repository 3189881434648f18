"""The verbs as methods of a dataclass."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import torch

from ._engine.registry import node_of
from ._ops.convert import detach, pin_memory, to_numpy
from ._ops.describe import dtype_and_shape
from ._ops.index import index
from ._ops.move import to

Self = TypeVar("Self", bound="TensorContainerMixin")


class TensorContainerMixin:
    """Gives a dataclass the methods of a tensor. Each returns a new instance, at any depth.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Batch(tt.TensorContainerMixin):
        ...     x: torch.Tensor
        ...     names: list
        >>> Batch(torch.zeros(3, 2), ["a", "b", "c"])[:2].to(torch.float16).get_structure()
        {'x': 't.float16[2, 2](cpu)', 'names': 'list[2]'}
    """

    __slots__ = ()

    def to(self: Self, *args: Any, **kwargs: Any) -> Self:
        """As `tt.to`."""
        return to(_as_node(self), *args, **kwargs)

    def cuda(
        self: Self, device: torch.device | str | int | None = None, non_blocking: bool = False
    ) -> Self:
        """Move to a CUDA device, by default the current one."""
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def cpu(self: Self) -> Self:
        """Move to the CPU."""
        return self.to("cpu")

    def detach(self: Self) -> Self:
        """As `tt.detach`."""
        return detach(_as_node(self))

    def numpy(self: Self) -> Self:
        """As `tt.to_numpy`."""
        return to_numpy(_as_node(self))  # type: ignore[no-any-return]

    def pin_memory(self: Self) -> Self:
        """As `tt.pin_memory`. `DataLoader(pin_memory=True)` calls it."""
        return pin_memory(_as_node(self))

    def __getitem__(self: Self, idx: Any) -> Self:
        """As `tt.index`."""
        return index(_as_node(self), idx)

    def get_structure(self: Any) -> dict[str, str]:
        """A short description of each field."""
        return {f.name: _structure(getattr(self, f.name)) for f in dataclasses.fields(self)}


def _as_node(obj: Self) -> Self:
    # The verbs would call a leaf's own method, which is the one that called them.
    if node_of(type(obj)) is None:
        name = type(obj).__name__
        raise TypeError(f"{name} is not a node. Make it a dataclass, or call tt.register({name}).")
    return obj


def _structure(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"t.{dtype_and_shape(value)}({value.device})"
    if isinstance(value, np.ndarray):
        return f"np.{dtype_and_shape(value)}"
    if isinstance(value, list | tuple):
        return f"{'list' if isinstance(value, list) else 'tuple'}[{len(value)}]"
    return type(value).__name__
