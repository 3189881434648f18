"""The arguments of `Tensor.to`, parsed once for a whole tree."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from .._engine.rewrite import TensorRule

_PYTHON_DTYPES = {
    float: torch.float64,
    int: torch.int64,
    bool: torch.bool,
    complex: torch.complex128,
}
# These have no arguments to parse.
_CASTS: dict[Any, Callable[[Tensor], Tensor]] = {
    torch.float16: Tensor.half,
    torch.bfloat16: Tensor.bfloat16,
    torch.float32: Tensor.float,
    torch.float64: Tensor.double,
}
_FLAGS = ("non_blocking", "copy")
_KEYWORDS = ("device", "dtype", "tensor", "other", *_FLAGS, "memory_format")
_dtype, _device, _is_cpu = attrgetter("dtype"), attrgetter("device"), attrgetter("is_cpu")
_dtype_and_device = attrgetter("dtype", "device")


class Target:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], floating_only: bool) -> None:
        self.args, self.kwargs, self.floating_only = args, kwargs, floating_only
        named = _by_name(args, kwargs)
        like = named.pop("tensor", named.pop("other", None))
        device = named.pop("device", None) if like is None else like.device
        dtype = named.pop("dtype", None) if like is None else like.dtype
        self.device = None if device is None else torch.device(device)
        self.dtype = _PYTHON_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
        if not (self.dtype is None or isinstance(self.dtype, torch.dtype)):
            raise TypeError(f"to: dtype must be a torch.dtype, got {dtype!r}.")
        for name, value in named.items():
            if not isinstance(value, bool if name in _FLAGS else torch.memory_format):
                raise TypeError(f"to: {value!r} is not a valid {name}.")
        # Keywords that are left out cost `Tensor.to` nothing to parse.
        self.placement = named if self.device is None else {**named, "device": self.device}
        self.cast = self.placement if dtype is None else {**self.placement, "dtype": self.dtype}
        self.always_converts = bool(named.get("copy")) or "memory_format" in named

    def move(self, tensor: Tensor) -> Tensor:
        if self.floating_only and not tensor.is_floating_point():
            return tensor.to(**self.placement)
        return tensor.to(**self.cast)

    def rule(self) -> TensorRule:
        """`move` at its fastest. Seeing that a tensor fits takes far less than calling `to`."""
        is_plain_cast = not (self.placement or self.floating_only)
        change = _CASTS.get(self.dtype, self.move) if is_plain_cast else self.move
        if self.always_converts:
            return TensorRule(change)
        if self.device is None:
            return TensorRule(change, _dtype, self.dtype)
        if self.dtype is not None:
            return TensorRule(change, _dtype_and_device, (self.dtype, self.device))
        if self.device.type == "cpu":
            return TensorRule(change, _is_cpu, True)
        return TensorRule(change, _device, self.device)


def _by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    first = args[0] if args else None
    names: tuple[str, ...] = ("device", "dtype", *_FLAGS)
    if isinstance(first, Tensor):
        names = ("tensor", *_FLAGS)
    elif isinstance(first, (torch.dtype, type)):
        names = ("dtype", *_FLAGS)
    if len(args) > len(names):
        raise TypeError(f"to: too many arguments. After the tree it takes {', '.join(names)}.")
    named = dict(zip(names, args, strict=False))
    for name, value in kwargs.items():
        if name in named or name not in _KEYWORDS:
            raise TypeError(f"to: unexpected or repeated argument {name!r}. See Tensor.to.")
        named[name] = value
    return {name: value for name, value in named.items() if value is not None}
