"""The verbs as methods of a dataclass."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import torch

from ._describe import dtype_and_shape
from ._move.convert import detach, pin_memory, to_numpy
from ._move.move import to
from ._rows.index import index
from ._tree.errors import BadArgument, unnamed, verb
from ._tree.registry import is_node

Self = TypeVar("Self", bound="TensorContainerMixin")

_to, _detach, _to_numpy = unnamed(to), unnamed(detach), unnamed(to_numpy)
_pin_memory, _index = unnamed(pin_memory), unnamed(index)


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

    @verb
    def to(self: Self, *args: object, **kwargs: Any) -> Self:
        """As `tt.to`."""
        return _to(_as_node(self), *args, **kwargs)

    def cuda(
        self: Self, device: torch.device | str | int | None = None, non_blocking: bool = False
    ) -> Self:
        """Move to a CUDA device, by default the current one."""
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def cpu(self: Self) -> Self:
        """Move to the CPU."""
        return self.to("cpu")

    @verb
    def detach(self: Self) -> Self:
        """As `tt.detach`."""
        return _detach(_as_node(self))

    @verb
    def numpy(self: Self) -> Self:
        """As `tt.to_numpy`."""
        return _to_numpy(_as_node(self))  # type: ignore[no-any-return]

    @verb
    def pin_memory(self: Self) -> Self:
        """As `tt.pin_memory`. `DataLoader(pin_memory=True)` calls it."""
        return _pin_memory(_as_node(self))

    @verb
    def __getitem__(self: Self, idx: object) -> Self:
        """As `tt.index`."""
        return _index(_as_node(self), idx)

    def get_structure(self: Any) -> dict[str, str]:
        """A short description of each field."""
        return {f.name: _structure(getattr(self, f.name)) for f in dataclasses.fields(self)}


def _as_node(obj: Self) -> Self:
    # The verbs would call a leaf's own method, which is the one that called them.
    if not is_node(obj):
        name = type(obj).__name__
        raise BadArgument(
            TypeError, f"{name} is not a node. Make it a dataclass, or call tt.register({name})."
        )
    return obj


def _structure(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"t.{dtype_and_shape(value)}({value.device})"
    if isinstance(value, np.ndarray):
        return f"np.{dtype_and_shape(value)}"
    if isinstance(value, list | tuple):
        return f"{'list' if isinstance(value, list) else 'tuple'}[{len(value)}]"
    return type(value).__name__
