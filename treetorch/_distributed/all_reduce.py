"""`all_reduce`, which reduces one buffer a dtype without losing a NaN or wrapping an integer."""

import enum
import functools
import pickle
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._arguments import choice
from .._arrays.dtypes import check_survives
from .._arrays.interop import as_tensor, is_numeric, with_own_values
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._rows.leaf import one_constant
from .._tree.builds import flatten, unflatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import Fault, brief, differs, verb
from .._tree.hidden import HiddenArrays
from .._tree.structure import Structure, each_leaf
from .collectives import (
    Outline,
    ProcessGroup,
    check_outlines,
    has_process_group,
    share_outcome,
    transport_device,
)

T = TypeVar("T")

_OPS = ("sum", "mean", "min", "max")
_LOW_BITS = 32
_SIGN_BIT = torch.iinfo(torch.int64).min


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class _Prepared(NamedTuple):
    leaves: list[object]
    tensors: list[Tensor | None]
    structure: Structure
    outline: Outline


@verb
def all_reduce(
    tree: T, op: Literal["sum", "mean", "min", "max"] = "sum", *, group: ProcessGroup = None
) -> T:
    """A new tree with each array and number reduced over the ranks. Other leaves must be equal.

    It takes one collective a dtype. Integers and booleans are summed in int64 and averaged in
    float64, which comes back to MPS as float32. Half precision is reduced in float32. A sum beyond
    int64 is an error, and an enum is no number. Without a process group, the result has the values
    of `tree`.

    Args:
        tree: This rank's values, of the same shapes on every rank.
        op: The reduction.
        group: The process group, by default the world.

    Examples:
        >>> tt.distributed.all_reduce({"correct": torch.tensor(30), "seen": 32})
        {'correct': tensor(30), 'seen': 32}
    """

    def prepare() -> tuple[_Prepared, tuple[str, Outline]]:
        choice("op", op, _OPS)
        leaves, structure = flatten(tree)
        tensors = each_leaf(structure, functools.partial(_as_tensor, HiddenArrays()), leaves)
        summaries = [
            leaf if tensor is None else _Header(tuple(tensor.shape), tensor.dtype)
            for leaf, tensor in zip(leaves, tensors, strict=True)
        ]
        outline = Outline(structure, summaries)
        return _Prepared(leaves, tensors, structure, outline), (op, outline)

    def compare(messages: Sequence[tuple[str, Outline]]) -> list[torch.dtype | None]:
        ops, outlines = zip(*messages, strict=True)
        if len(set(ops)) > 1:
            raise Fault("the ranks ask for different reductions", f"{ops}. Pass the same op.")
        check_outlines(outlines)
        groups = [[other.summary(name) for other in outlines] for name in outline.names]
        dtypes = each_leaf(structure, functools.partial(_result_dtype, op), groups)
        each_leaf(structure, functools.partial(_check_promotion, op), tensors, dtypes)
        return dtypes

    if has_process_group():
        (leaves, tensors, structure, outline), sent = share_outcome(prepare, group)
        dtypes, _ = share_outcome(lambda: (compare(list(map(pickle.loads, sent))), None), group)
    else:
        (leaves, tensors, structure, outline), message = prepare()
        dtypes = compare([message])
    reduced = _reduce(tensors, dtypes, outline.names, op, group)
    results = each_leaf(structure, functools.partial(_like, op), leaves, reduced, dtypes)
    return unflatten(structure, results)  # type: ignore[no-any-return]


def _as_tensor(hidden: HiddenArrays, leaf: object) -> Tensor | None:
    if isinstance(leaf, ARRAY_TYPES):
        if isinstance(leaf, Tensor) and (leaf.is_meta or leaf.layout is not torch.strided):
            raise Fault("cannot reduce a sparse or meta tensor", "pass a dense one with data.")
        if not is_numeric(leaf):
            raise Fault(f"cannot reduce an array of {leaf.dtype}", "use all_gather for rows.")
        return with_own_values(as_tensor(leaf)).detach()
    if is_number_type(type(leaf)) and not isinstance(leaf, enum.Enum):
        return numbers_to_tensor([leaf])[0]
    hidden.refuse(leaf)
    return None


def _result_dtype(op: str, summaries: Sequence[Any]) -> torch.dtype | None:
    first = summaries[0]
    for rank, summary in enumerate(summaries):
        is_header = isinstance(summary, _Header)
        if is_header != isinstance(first, _Header) or (is_header and summary.shape != first.shape):
            found, wanted = (
                f"shape {x.shape}" if isinstance(x, _Header) else brief(x) for x in (summary, first)
            )
            raise differs(rank, f"{found} against {wanted}. Use all_gather for rows.")
    if not isinstance(first, _Header):
        one_constant(summaries)
        return None
    dtype: torch.dtype = functools.reduce(torch.promote_types, {x.dtype for x in summaries})
    if op in ("min", "max") and dtype.is_complex:
        raise Fault(f"complex numbers have no {op}", "reduce their magnitudes instead.")
    if op in ("min", "max") or dtype.is_floating_point or dtype.is_complex:
        return dtype
    return torch.float64 if op == "mean" else torch.int64


def _check_promotion(op: str, tensor: Tensor | None, dtype: torch.dtype | None) -> None:
    """Another rank's float may promote an integer. A mean is a float anyway, and may round."""
    if tensor is not None and dtype is not None and dtype.is_floating_point and op != "mean":
        check_survives(tensor, dtype, "Another rank has that dtype. Cast them alike first.")


def _reduce(
    tensors: list[Any],
    dtypes: list[torch.dtype | None],
    names: list[str],
    op: str,
    group: ProcessGroup,
) -> list[Tensor | None]:
    by_dtype: dict[torch.dtype, list[int]] = {}
    for _, position in sorted(zip(names, range(len(names)), strict=True)):  # alike on all ranks
        if (dtype := dtypes[position]) is not None:
            by_dtype.setdefault(wire_dtype(dtype), []).append(position)
    results = list(tensors)
    for wire, positions in by_dtype.items():
        vectors = [encode(tensors[position], wire, op) for position in positions]
        for position, vector in zip(positions, reduce_together(vectors, op, group), strict=True):
            results[position] = vector
    return results


def _like(op: str, leaf: object, reduced: Tensor | None, dtype: torch.dtype | None) -> object:
    """The `reduced` vector as the kind of value that `leaf` is."""
    if reduced is None or dtype is None:
        return leaf
    tensor = decode(reduced, dtype, op).view(getattr(leaf, "shape", ()))
    device = leaf.device if isinstance(leaf, Tensor) else torch.device("cpu")
    if dtype == torch.float64 and lacks_float64(device):
        tensor, dtype = tensor.float(), torch.float32
    result = tensor.to(device, dtype, copy=True)
    if isinstance(leaf, Tensor):
        return result
    if isinstance(leaf, np.ndarray):
        return result.numpy()
    return result.numpy()[()] if isinstance(leaf, np.generic) else result.item()


def wire_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtype` are reduced. Every backend has it."""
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
