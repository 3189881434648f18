"""The arguments of `Tensor.to`, parsed once for a whole tree."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays.dtypes import check_survives, doubtful_for
from .._tree.conversion import TensorRule
from .._tree.errors import BadArgument
from .._tree.value_checks import TracedPlace

_PYTHON_DTYPES = {
    float: torch.float64,
    int: torch.int64,
    bool: torch.bool,
    complex: torch.complex128,
}
# These methods are quicker than `to`, since they have no arguments to parse.
_CASTS: dict[object, Callable[[Tensor], Tensor]] = {
    torch.float16: Tensor.half,
    torch.bfloat16: Tensor.bfloat16,
    torch.float32: Tensor.float,
    torch.float64: Tensor.double,
}
_FLAGS = ("non_blocking", "copy")
_KEYWORDS = ("device", "dtype", "tensor", "other", *_FLAGS, "memory_format")
_CPU = torch.device("cpu")
ADVICE_ON_CASTS = "Pass floating_only=True to cast only the floats, or choose a wider dtype."


class Target:
    device: torch.device | None = None
    dtype: torch.dtype | None = None
    copies = has_memory_format = False
    # An override of `to` is given just the keywords that the caller gave.
    placement: dict[str, Any]
    cast: dict[str, Any]

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, object], floating_only: bool
    ) -> None:
        self.args, self.kwargs, self.floating_only = args, kwargs, floating_only
        if len(args) == 1 and not kwargs and type(args[0]) in (str, torch.device):  # the usual call
            self.device = torch.device(args[0]) if type(args[0]) is str else args[0]
            self.placement = self.cast = {"device": self.device}
            return
        options = _by_name(args, kwargs)
        device, dtype = options.pop("device", None), options.pop("dtype", None)
        if not (device is None or isinstance(device, torch.device)):
            device = torch.device(device)
        if not (dtype is None or isinstance(dtype, torch.dtype)):
            if not (isinstance(dtype, type) and dtype in _PYTHON_DTYPES):
                raise BadArgument(TypeError, f"dtype must be a torch.dtype, got {dtype!r}.")
            dtype = _PYTHON_DTYPES[dtype]
        for name, value in options.items():
            if not isinstance(value, bool if name in _FLAGS else torch.memory_format):
                raise BadArgument(TypeError, f"{value!r} is not a valid {name}.")
        self.device, self.dtype = device, dtype
        self.copies, self.has_memory_format = options.get("copy", False), "memory_format" in options
        self.placement = options if device is None else {**options, "device": device}
        self.cast = self.placement if dtype is None else {**self.placement, "dtype": dtype}

    def move(self, tensor: Tensor, place: TracedPlace = None) -> Tensor:
        if self.floating_only and not tensor.is_floating_point():
            return tensor.to(**self.placement)
        return cast_by(self.cast, tensor, place)

    def still_lacks(self, tensor: Tensor) -> dict[str, Any]:
        """The keywords of `to` that take a tensor there. Only a float changes its sort of dtype."""
        lacking: dict[str, Any] = {}
        device, dtype, own = self.device, self.dtype, tensor.device
        if device is not None and (
            device.type != own.type or device.index not in (None, own.index)
        ):
            lacking["device"] = device
        if dtype is not None and dtype != tensor.dtype:
            is_alike = not dtype.is_floating_point and dtype.is_complex == tensor.is_complex()
            if tensor.is_floating_point() or (is_alike and not self.floating_only):
                lacking["dtype"] = dtype
        return lacking

    def rule(self) -> TensorRule:
        """`move` at its fastest. Seeing that a tensor fits takes far less than calling `to`."""
        if self.copies or self.has_memory_format:
            return self.move, (), ()
        dtype = () if self.dtype is None else (("dtype", self.dtype),)
        if self.device is not None:
            device = ("is_cpu", True) if self.device == _CPU else ("device", self.device)
            return self.move, (device, *dtype), ()
        is_plain_cast = not (self.placement or self.floating_only)
        if is_plain_cast and self.dtype in _CASTS:
            return _CASTS[self.dtype], dtype, doubtful_for(self.dtype)
        return self.move, dtype, ()


def cast_by(keywords: dict[str, Any], tensor: Tensor, place: TracedPlace = None) -> Tensor:
    """`tensor.to(**keywords)`, unless its values would not survive."""
    dtype = keywords.get("dtype")
    if dtype is not None and tensor.dtype in doubtful_for(dtype):
        check_survives(tensor, dtype, ADVICE_ON_CASTS, place)
        tensor = tensor.real if tensor.is_complex() else tensor  # it has no values, if it is here
    return tensor.to(**keywords)


def _by_name(args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Any]:
    """The arguments that are not None, with a tensor to be like spelt as its device and dtype."""
    first = args[0] if args else None
    if len(args) == 1 and not kwargs and type(first) is torch.dtype:
        return {"dtype": first}
    names: tuple[str, ...] = ("device", "dtype", *_FLAGS)
    if isinstance(first, Tensor):
        names = ("tensor", *_FLAGS)
    elif isinstance(first, (torch.dtype, type)):
        names = ("dtype", *_FLAGS)
    if len(args) > len(names):
        raise BadArgument(
            TypeError, f"too many arguments. After the tree it takes {', '.join(names)}."
        )
    named = dict(zip(names, args, strict=False))
    for name, value in kwargs.items():
        if name in named or name not in _KEYWORDS:
            raise BadArgument(
                TypeError, f"unexpected or repeated argument {name!r}. See Tensor.to."
            )
        named[name] = value
    named = {name: value for name, value in named.items() if value is not None}
    like = named.pop("tensor", named.pop("other", None))
    if like is None:
        return named
    if not isinstance(like, Tensor) or "device" in named or "dtype" in named:
        raise BadArgument(TypeError, "pass a tensor to be like, or a device and dtype.")
    return {**named, "device": like.device, "dtype": like.dtype}
