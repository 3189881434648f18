"""`all_reduce`."""

import enum
import functools
import pickle
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._arguments import choice
from .._arrays.basics import as_tensor, is_numeric, with_own_values
from .._arrays.dtypes import check_survives
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._rows.leaf import one_constant
from .._tree.builds import flatten, unflatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import Fault, brief, differs, verb
from .._tree.hidden import HiddenArrays
from .._tree.structure import Structure, each_leaf
from .collectives import Outline, ProcessGroup, check_outlines, has_process_group, share_outcome
from .reduction import decode, encode, lacks_float64, reduce_together, wire_dtype

T = TypeVar("T")

_OPS = ("sum", "mean", "min", "max")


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
