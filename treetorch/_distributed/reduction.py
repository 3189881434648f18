"""Reducing one buffer over the ranks, without losing a NaN or wrapping an integer."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._tree.errors import Fault
from .collectives import ProcessGroup, has_process_group, transport_device

_LOW_BITS = 32
_SIGN_BIT = torch.iinfo(torch.int64).min


def wire_dtype(dtype: torch.dtype) -> torch.dtype:
    """One that every backend reduces."""
    if dtype.is_complex:
        return torch.complex128 if dtype.itemsize == 16 else torch.complex64
    if dtype.is_floating_point:
        return torch.float64 if dtype.itemsize == 8 else torch.float32
    return torch.int64


def lacks_float64(device: torch.device) -> bool:
    return device.type == "mps"


def encode(tensor: Tensor, wire: torch.dtype, op: str) -> Tensor:
    """A vector of the `wire` dtype, whose reduction `decode` takes."""
    values = (tensor.cpu() if lacks_float64(tensor.device) else tensor).reshape(-1).to(wire)
    is_uint64 = tensor.dtype == torch.uint64
    if wire == torch.int64 and op == "sum":
        # The sums of the halves cannot overflow, and tell whether that of the wholes does.
        high, low = values >> _LOW_BITS, values & (2**_LOW_BITS - 1)
        return torch.cat([high & (2**_LOW_BITS - 1) if is_uint64 else high, low])
    if wire == torch.int64:
        return values ^ _SIGN_BIT if is_uint64 else values
    if op in ("min", "max"):  # which a backend does by comparing, and so skips a NaN
        return torch.cat([values, values.isnan().to(wire) * (1 if op == "max" else -1)])
    return values


def decode(reduced: Tensor, dtype: torch.dtype, op: str) -> Tensor:
    first, second = reduced[: len(reduced) // 2], reduced[len(reduced) // 2 :]
    if reduced.dtype == torch.int64 and op == "sum":
        high = first + (second >> _LOW_BITS)
        if bool((high != high.int()).any()):
            raise Fault("the sum does not fit in int64", "cast the values to float64 first.")
        return torch.bitwise_or(high << _LOW_BITS, second & (2**_LOW_BITS - 1))
    if reduced.dtype == torch.int64:
        return reduced ^ _SIGN_BIT if dtype == torch.uint64 else reduced
    return first.masked_fill(second != 0, torch.nan) if op in ("min", "max") else reduced


def reduce_together(vectors: list[Tensor], op: str, group: ProcessGroup) -> list[Tensor]:
    if not has_process_group():
        return vectors
    device = transport_device(group)
    buffer = torch.cat([vector.to(device) for vector in vectors])
    dist.all_reduce(buffer, getattr(dist.ReduceOp, "SUM" if op == "mean" else op.upper()), group)
    if op == "mean":
        buffer /= dist.get_world_size(group)
    return list(buffer.split_with_sizes([len(vector) for vector in vectors]))
