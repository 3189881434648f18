"""`allocate`."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import torch
from torch import Tensor

from .._arguments import integer, usable_device
from .._arrays.memory import aligned_zeros, check_size
from .._arrays.subclasses import rows_in_class_of
from .._rows.kinds import Classifier
from .._tree.builds import flatten, unflatten
from .._tree.classes import Fields
from .._tree.column import Column
from .._tree.errors import unnamed, verb
from .._tree.nodes.base import RESHAPE
from .._tree.structure import each_leaf
from .collate import collate

K = TypeVar("K")

Shape = SupportsIndex | Sequence[SupportsIndex]
Device = torch.device | str | int | None

_HUGE_PAGES_FROM = 1 << 22  # bytes, as in NumPy
_POINTER_BYTES = 8
_collate = unnamed(collate)


@overload
def allocate(example: Tensor, shape: Shape, /, *, device: Device = None) -> Tensor: ...
@overload
def allocate(example: Fields, shape: Shape, /, *, device: Device = None) -> Fields: ...
@overload
def allocate(example: dict[K, Any], shape: Shape, /, *, device: Device = None) -> dict[K, Any]: ...
@overload
def allocate(example: object, shape: Shape, /, *, device: Device = None) -> Any: ...
@verb
def allocate(example: object, shape: Shape, /, *, device: Device = None) -> Any:
    """A buffer for `assign_` to fill: zeros like `collate([example] * n)`, with `shape` for `n`.

    Arrays and numbers give tensors, in the dtypes of `collate`: a Python float gives float64.
    Other leaves give a `Column` of None, which is nested if `shape` has several dimensions.

    Args:
        example: One entry of the buffer, such as a transition.
        shape: The leading dimensions: an integer, or several, such as `(steps, environments)`.
        device: Where the tensors go. By default, that of each tensor of `example`, or the CPU.

    Examples:
        >>> tt.allocate({"obs": np.ones(3, np.float32), "done": True, "note": "a"}, 2)
        {'obs': tensor([[0., 0., 0.], [0., 0., 0.]]), 'done': tensor([False, False]),
         'note': Column([None, None])}
    """
    sizes = [integer("shape", n, 0) for n in (shape if isinstance(shape, Sequence) else [shape])]
    classifier = Classifier()
    leaves, structure = flatten(_collate([example]), classifier.is_column, RESHAPE)
    home = usable_device(device)
    nbytes = sum(_host_bytes(sizes, home, leaf) for leaf in leaves)
    check_size(nbytes, f"a buffer of shape {tuple(sizes)}", "Allocate fewer rows.")
    blank = functools.partial(_blank, sizes, home, classifier)
    return unflatten(structure, each_leaf(structure, blank, leaves))


def _host_bytes(sizes: list[int], device: torch.device | None, one_row: Any) -> int:
    if isinstance(one_row, list):
        lists = sum(math.prod(sizes[:depth]) for depth in range(len(sizes)))
        return math.prod(sizes) * _POINTER_BYTES + lists * sys.getsizeof(Column())
    is_dense = isinstance(one_row, Tensor) and one_row.layout is torch.strided
    is_on_host = is_dense and (device or one_row.device).type == "cpu"
    return math.prod([*sizes, *one_row.shape[1:]]) * one_row.itemsize if is_on_host else 0


def _blank(
    sizes: list[int], device: torch.device | None, classifier: Classifier, one_row: object
) -> object:
    if isinstance(one_row, Tensor):
        return rows_in_class_of(one_row, _zeros_like(one_row, [*sizes, *one_row.shape[1:]], device))
    if isinstance(one_row, list):
        return _blank_column(sizes)
    classifier.refuse(one_row)  # what a function in torch's collate map made
    return one_row


def _zeros_like(model: Tensor, shape: list[int], device: torch.device | None) -> Tensor:
    size = math.prod(shape) * model.itemsize
    is_on_cpu = (device or model.device).type == "cpu"
    is_plain = type(model) is Tensor and model.layout is torch.strided and not model.is_quantized
    if size < _HUGE_PAGES_FROM or not (is_on_cpu and is_plain):
        return model.new_zeros(shape, device=device)
    storage = torch.from_numpy(aligned_zeros(size)).untyped_storage()
    return model.new_empty(0, device="cpu").set_(storage).resize_(shape)


def _blank_column(sizes: list[int]) -> Column[object] | None:
    if len(sizes) < 2:
        return Column([None] * sizes[0]) if sizes else None
    return Column([_blank_column(sizes[1:]) for _ in range(sizes[0])])
