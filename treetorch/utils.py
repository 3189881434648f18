"""Helpers for tensors, objects, models and devices."""

import contextlib
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ._arguments import integer
from ._arrays.dtypes import fits
from ._arrays.indexing import length_of
from ._arrays.interop import as_tensor, is_numeric, torch_dtype
from ._arrays.memory import check_size
from ._arrays.numbers import check_nesting
from ._tree.classes import ARRAY_TYPES, ATOM_TYPES, is_standard, package_of
from ._tree.errors import BadArgument, brief, verb
from ._tree.nodes.base import TREE
from ._tree.record import OPEN, SEALED, Record, Role
from ._tree.registry import record_of
from ._tree.search import Search

__all__ = [
    "flatten_parameters",
    "get_default_device",
    "get_device_name",
    "get_gpu_name_if_available",
    "get_tensors",
    "get_total_parameters",
    "identity",
    "is_namedtuple",
    "lengths_to_mask",
    "to_tensor",
    "torch_equals_ignore_index",
]


T = TypeVar("T")

_MAX_PROPERTY_CHAIN = 16


@verb
def lengths_to_mask(*lengths: object, **kwargs: Any) -> Tensor:
    """A bool tensor `[B, max_1, ..., max_k]` that is true inside each row's box.

    Args:
        lengths: For each of k dimensions, a list or tensor of B lengths, or one number for all.
        kwargs: `device`, which by default is that of the lengths.

    Examples:
        >>> tt.utils.lengths_to_mask([1, 2])
        tensor([[ True, False], [ True,  True]])
    """
    device = kwargs.pop("device", None)
    if kwargs.pop("dtype", torch.bool) != torch.bool or kwargs or not lengths:
        raise BadArgument(TypeError, "pass at least one set of lengths, and only device=.")
    if device is None:
        device = next((x.device for x in lengths if isinstance(x, Tensor)), None)
    sizes = [_whole_lengths(x) for x in lengths]
    counts = {x.numel() for x in sizes if x.ndim} or {1}
    if len(counts) > 1:
        raise BadArgument(ValueError, f"the sets of lengths differ in size: {sorted(counts)}.")
    rows, widths = counts.pop(), [int(size.max()) if size.numel() else 0 for size in sizes]
    mask = torch.ones(rows, dtype=torch.bool, device=device)
    if mask.is_cpu:
        check_size(max(rows * math.prod(widths), 8 * max(widths)), "the mask", "Check the lengths.")
    for size, width in zip(sizes, widths, strict=True):
        positions = torch.arange(width, device=device)
        mask = mask[..., None] & (positions < size.to(positions.device).view(-1, *[1] * mask.ndim))
    return mask


def _whole_lengths(lengths: object) -> Tensor:
    sizes = as_tensor(lengths) if isinstance(lengths, ARRAY_TYPES) else torch.as_tensor(lengths)
    whole = sizes.long()
    if sizes.squeeze().ndim > 1 or not bool(((whole == sizes) & (whole >= 0)).all()):
        raise BadArgument(
            ValueError, f"expected a vector of whole lengths from 0 up, got {brief(lengths)}."
        )
    return whole.reshape(-1) if whole.ndim else whole


@verb
def torch_equals_ignore_index(
    tensor: Tensor, tensor_other: Tensor, ignore_index: float | None = None
) -> bool:
    """Equality, leaving out the positions where `tensor` holds `ignore_index`.

    Examples:
        >>> tt.utils.torch_equals_ignore_index(torch.tensor([1, -100]), torch.tensor([1, 2]), -100)
        True
    """
    if not (isinstance(tensor, Tensor) and isinstance(tensor_other, Tensor)):
        raise BadArgument(TypeError, "expected two tensors.")
    if tensor.shape != tensor_other.shape:
        return False
    equal = tensor == tensor_other
    # To a uint8 tensor, -100 would be 156.
    if ignore_index is not None and fits(ignore_index, tensor.dtype):
        equal |= tensor == ignore_index
    return bool(equal.all())


@verb
def to_tensor(v: object, dtype: torch.dtype, device: torch.device | str | None = None) -> Tensor:
    """`v` as a tensor of `dtype`, with no integer rounded, and no value truncated or wrapped.

    A tensor or NumPy array must have `dtype` already, and is not copied needlessly. Python numbers
    and iterables are converted.

    Examples:
        >>> tt.utils.to_tensor(range(3), torch.float32)
        tensor([0., 1., 2.])
    """
    if not isinstance(dtype, torch.dtype):
        raise BadArgument(TypeError, f"dtype must be a torch.dtype, got {dtype!r}.")
    if isinstance(v, ARRAY_TYPES):
        if not is_numeric(v) or torch_dtype(v.dtype) != dtype:
            raise BadArgument(ValueError, f"the array has {v.dtype}, not {dtype}. Cast it first.")
        return as_tensor(v).to(device)
    check_nesting(v)
    return torch.tensor(_checked_numbers(v, dtype), dtype=dtype, device=device)


def _checked_numbers(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, (*ARRAY_TYPES, np.generic)):
        value = value.tolist()
    if isinstance(value, int | float | complex):
        if not fits(value, dtype):
            raise BadArgument(ValueError, f"{dtype} cannot hold {value!r}.")
        return value if dtype.is_floating_point or dtype.is_complex else int(value.real)
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise BadArgument(TypeError, f"expected numbers, got {brief(value)}.")
    if isinstance(value, range):
        check_size(length_of(value) * dtype.itemsize, f"the numbers of {value}", "Convert fewer.")
    return [_checked_numbers(item, dtype) for item in value]


@verb
def get_tensors(object_: object) -> list[Tensor]:
    """The distinct tensors reachable from `object_`, in a stable order.

    It goes through nodes, modules, instance and class attributes, and then properties. A property
    that raises is skipped, and so are those of an object made by a property of its own class.
    Iterators are not consumed.

    Examples:
        >>> len(tt.utils.get_tensors({"model": torch.nn.Linear(2, 2), "x": torch.ones(2)}))
        3
    """
    collector = _Collector()
    collector.finds(object_)
    while collector.owners:
        owner, chain = collector.owners.popleft()
        collector.chain = (*chain, type(owner))
        for value in _properties(owner):
            collector.finds(value)
    return collector.tensors


class _Collector(Search):
    """A search that notes each tensor, and goes on."""

    def __init__(self) -> None:
        super().__init__(record_of)
        self.holds_arrays = Search(record_of).finds
        self.tensors: list[Tensor] = []
        # The objects whose properties are still to be read, with the classes that led to them.
        self.owners: deque[tuple[object, tuple[type, ...]]] = deque()
        self.chain: tuple[type, ...] = ()

    def role(self, record: Record) -> Role:
        return SEALED if issubclass(record.cls, ATOM_TYPES) else OPEN

    def parts(self, obj: object, record: Record) -> Iterable[object]:
        if isinstance(obj, Tensor):
            self.tensors.append(obj)
            return ()
        if isinstance(obj, np.ndarray):
            return self.stored_parts(obj, record)
        if record.cls not in self.chain and len(self.chain) < _MAX_PROPERTY_CHAIN:
            self.owners.append((obj, self.chain))
        in_order: list[object] = []
        if record.node is not None:
            with contextlib.suppress(Exception):  # its attributes are searched all the same
                children, metadata = record.node.flatten(obj, TREE, self.holds_arrays)
                in_order += [*children, *(metadata.keys or ())]
        return [*in_order, *self.stored_parts(obj, record), *_class_members(obj)]


def _class_members(obj: object) -> Iterator[object]:
    for base in type(obj).__mro__:
        if not is_standard(base):
            yield from (member for name, member in vars(base).items() if name[:2] != "__")


def _properties(obj: object) -> list[object]:
    values = []
    for member in _class_members(obj):
        # Those of tensordict, such as `data`, make new aliases of the entries.
        if isinstance(member, property) and package_of(member.fget) != "tensordict":
            with contextlib.suppress(Exception):
                values.append(member.__get__(obj))
    return values


def is_namedtuple(object_: object) -> bool:
    """Whether `object_` is an instance of a named tuple class."""
    return isinstance(object_, tuple) and hasattr(type(object_), "_asdict")


def identity(x: T) -> T:
    """Return `x`. Unlike a lambda, it can be pickled for a DataLoader worker."""
    return x


@verb
def get_total_parameters(model: nn.Module) -> int:
    """The number of trainable parameters. Tied ones count once.

    Examples:
        >>> tt.utils.get_total_parameters(torch.nn.Linear(3, 2))
        8
    """
    _check_module(model)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


@verb
def flatten_parameters(model: nn.Module) -> None:
    """Call `flatten_parameters` on every RNN in `model`, so that cuDNN finds one block."""
    _check_module(model)
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()


def _check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise BadArgument(TypeError, f"expected a torch.nn.Module, got {brief(model)}.")


def get_default_device() -> torch.device:
    """The CUDA device if there is one, or else the CPU."""
    return torch.device(get_gpu_name_if_available())


@verb
def get_gpu_name_if_available(gpu_index: int | None = None) -> str:
    """`"cuda"` or `"cuda:N"` if CUDA is available, or else `"cpu"`."""
    if gpu_index is not None:
        gpu_index = integer("gpu_index", gpu_index, 0)
    if not torch.cuda.is_available():
        return "cpu"
    return "cuda" if gpu_index is None else f"cuda:{gpu_index}"


def get_device_name(device: torch.device | str) -> str:
    """The name of `device`, with its index if it has one.

    Examples:
        >>> tt.utils.get_device_name(torch.device("cuda", 0))
        'cuda:0'
    """
    try:
        return str(torch.device(device))
    except RuntimeError as error:
        raise ValueError(f"get_device_name: {error}") from None
