"""Type aliases and protocols for training code."""

import enum
from collections import UserString
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import torch
from torch import Tensor

from ._tree.errors import brief

__all__ = [
    "JSON",
    "Batch",
    "BatchDict",
    "BatchPair",
    "BreakEpochException",
    "DataLoader",
    "Dataset",
    "MemoryFormat",
    "PyTorchScheduler",
    "as_batch_dict",
    "as_batch_pair",
]

_Tensors: TypeAlias = Tensor | Sequence[Tensor]

BatchPair: TypeAlias = tuple[_Tensors, _Tensors] | list[_Tensors]
"""Inputs and targets, each a tensor or a sequence of them."""

BatchDict: TypeAlias = Mapping[str, Tensor]
"""Tensors by name."""

Batch: TypeAlias = BatchPair | BatchDict | Tensor
"""A pair, a dict or a tensor."""

Dataset: TypeAlias = torch.utils.data.Dataset[Batch]
"""A dataset of those."""

JSON: TypeAlias = str | int | float | bool | list["JSON"] | dict[str, "JSON"] | None
"""What `json.loads` returns."""

PyTorchScheduler: TypeAlias = torch.optim.lr_scheduler.LRScheduler
"""The base class of torch's learning rate schedulers."""


class MemoryFormat(str, enum.Enum):
    """The names of torch's memory formats: `getattr(torch, member.value)` is the format."""

    CONTIGUOUS_FORMAT = "contiguous_format"
    CHANNELS_LAST = "channels_last"
    CHANNELS_LAST_3D = "channels_last_3d"
    PRESERVE_FORMAT = "preserve_format"

    def __str__(self) -> str:
        return self.value


class BreakEpochException(Exception):  # noqa: N818
    """Raise it to end an epoch early. The training loop catches it."""


@runtime_checkable
class DataLoader(Protocol):
    """What training code needs of a loader. `torch.utils.data.DataLoader` satisfies it."""

    dataset: Any
    batch_size: int | None
    num_workers: int
    pin_memory: bool
    drop_last: bool
    timeout: float
    sampler: Any
    prefetch_factor: int | None

    def __iter__(self) -> Iterator[Any]: ...

    def __len__(self) -> int: ...


def as_batch_dict(batch: object) -> BatchDict:
    """Return `batch` if it is a mapping, or else raise a `TypeError`."""
    if not isinstance(batch, Mapping):
        raise TypeError(f"as_batch_dict: expected a mapping, got {brief(batch)}.")
    return batch


def as_batch_pair(batch: object) -> BatchPair:
    """Return `batch` if it is a sequence of two and no string, or else raise a `TypeError`."""
    is_text = isinstance(batch, str | bytes | bytearray | UserString)
    if is_text or not isinstance(batch, Sequence) or len(batch) != 2:
        raise TypeError(f"as_batch_pair: expected a sequence of two, got {brief(batch)}.")
    return batch  # type: ignore[return-value]
