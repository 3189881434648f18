"""Objects that convert themselves, with a `to`, `detach` or `pin_memory` of their own."""

import contextlib
from typing import Any

from torch import Tensor, nn

from .._tree.classes import ATOM_TYPES
from .._tree.conversion import Conversion
from .._tree.errors import Fault
from .._tree.graph import Graph
from .._tree.hidden import Reach
from .._tree.objects import duplicate
from .._tree.registry import record_of
from .modules import check_module
from .target import Target, cast_by


def has_method(cls: type, name: str) -> bool:
    return callable(getattr(cls, name, None)) and not issubclass(cls, ATOM_TYPES)


def private_copy(leaf: object, copier: Graph) -> Any:
    """What to call a method on that may work in place. It is `leaf` if that cannot be copied."""
    twin = leaf
    with contextlib.suppress(Fault):
        twin = copier.run(leaf)
    with contextlib.suppress(Fault):
        twin = duplicate(leaf, record_of(type(leaf)).attributes) if twin is leaf else twin
    return twin


def call_own_to(leaf: Any, target: Target) -> object:
    """What the method cannot be asked is for `LeftBehind`, provided that it sees the tensors."""
    if target.floating_only and target.dtype is not None:
        if not _shows_tensors(leaf):
            raise Fault(
                f"{type(leaf).__name__}.to does not know floating_only",
                "it may cast integers too. Move it separately.",
            )
    else:
        try:
            return _called(leaf, *target.args, **target.kwargs)
        except TypeError:  # PyG's takes a device and nothing else
            if target.has_memory_format or not _shows_tensors(leaf):
                raise
    return leaf if target.device is None else _called(leaf, target.device)


def _called(leaf: Any, *args: object, **kwargs: object) -> object:
    result = leaf.to(*args, **kwargs)
    return leaf if result is None else result


def _is_tensor_or_module(cls: type) -> bool:
    return issubclass(cls, (Tensor, nn.Module))


def _shows_tensors(leaf: object) -> bool:
    return Reach(_is_tensor_or_module).finds(leaf)


class _Unmoved(Reach):
    def __init__(self, target: Target) -> None:
        super().__init__(_is_tensor_or_module)
        self.target = target

    def counts(self, found: Any) -> bool:
        tensors = [found] if isinstance(found, Tensor) else [*found.parameters(), *found.buffers()]
        return any(map(self.target.still_lacks, tensors))


class LeftBehind(Conversion):
    """Moves what an object's own `to` did not. As in a module, no integer becomes a float."""

    def __init__(self, target: Target, modules: list[nn.Module]) -> None:
        self.target = target
        self.modules = modules
        self.reach = _Unmoved(target)

    def enters(self, leaf: object) -> bool:
        return not _is_tensor_or_module(type(leaf)) and self.affects(leaf)

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return cast_by(self.target.still_lacks(leaf), leaf)
        if isinstance(leaf, nn.Module) and self.affects(leaf):
            check_module(leaf, self.target)
            self.modules.append(leaf)
        return leaf
