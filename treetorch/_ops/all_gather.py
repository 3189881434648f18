"""`all_gather`."""

import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._engine.errors import Fault, differs, reports_paths
from .._engine.flatten import flatten
from .._engine.nodes.base import ROWS
from .._engine.treedef import each_leaf, unflatten
from .arrays import as_tensor, is_numeric, torch_dtype
from .collectives import (
    Outline,
    check_outlines,
    has_process_group,
    share_outcome,
    transport_device,
)
from .convert import detach
from .join import cat_leaves
from .leaves import ARRAY, kind_of, may_be_column
from .pad import Pad

T = TypeVar("T")

_ALIGNMENT = 16


class _Header(NamedTuple):
    """All of a numeric array but its bytes."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_numpy: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@reports_paths
def all_gather(tree: T, *, pad: Pad = None, group: Any = None) -> T:
    """`cat` the trees of all ranks, in rank order. Their row counts may differ, and be zero.

    One collective carries all arrays. Columns and constants travel pickled. Without a process
    group, the result has the values of `tree`.

    Args:
        tree: This rank's rows. A 0-d array has none: see `all_reduce`.
        pad: As in `cat`, for other dimensions that differ between ranks.
        group: The process group, by default the world.

    Examples:
        >>> tt.distributed.all_gather({"y": torch.tensor([1, 0]), "name": ["a", "b"]})
        {'y': tensor([1, 0]), 'name': ['a', 'b']}
    """
    if not has_process_group():
        leaves, treedef = flatten(tree, may_be_column, ROWS)
        each_leaf(treedef, _summarise, leaves)
        joined = cat_leaves(treedef, [[detach(x)] for x in leaves], 0, pad)
        return unflatten(treedef, joined)  # type: ignore[no-any-return]

    def prepare() -> tuple[Any, Outline]:
        leaves, treedef = flatten(tree, may_be_column, ROWS)
        outline = Outline(treedef, each_leaf(treedef, _summarise, leaves))
        by_name = dict(zip(outline.names, leaves, strict=True))
        return (by_name, treedef, _pack(outline, by_name, transport_device(group))), outline

    (own, treedef, packed), messages = share_outcome(prepare, group)

    def compare() -> tuple[list[Outline], None]:
        outlines = [pickle.loads(message) for message in messages]
        check_outlines(outlines)
        each_leaf(treedef, _check_dtypes, [[o.summary(name) for o in outlines] for name in own])
        return outlines, None

    outlines, _ = share_outcome(compare, group)
    size = max(_offsets(outline)[1] for outline in outlines)
    sent = torch.nn.functional.pad(packed, (0, size - len(packed)))
    received = [torch.empty_like(sent) for _ in outlines]
    dist.all_gather(received, sent, group=group)
    ranks = [_unpack(o, buffer, own) for o, buffer in zip(outlines, received, strict=True)]
    joined = cat_leaves(treedef, [[rank[name] for rank in ranks] for name in own], 0, pad)
    return unflatten(treedef, joined)  # type: ignore[no-any-return]


def _summarise(leaf: Any) -> Any:
    if kind_of(leaf) != ARRAY:
        return detach(leaf)
    if not leaf.ndim:
        raise Fault("a 0-d array", "it has no rows. Use all_reduce, or give it one with x[None].")
    if not is_numeric(leaf):
        return leaf
    return _Header(tuple(leaf.shape), torch_dtype(leaf.dtype), not isinstance(leaf, Tensor))


def _check_dtypes(summaries: Sequence[Any]) -> None:
    """A rank without rows must not promote the others' integers to its default float."""
    first = summaries[0]
    for rank, summary in enumerate(summaries):
        both_arrays = isinstance(summary, _Header) and isinstance(first, _Header)
        if both_arrays and summary.dtype != first.dtype:
            raise differs(rank, f"dtype {summary.dtype} against {first.dtype}. Cast them alike.")


def _offsets(outline: Outline) -> tuple[dict[str, int], int]:
    """Where each array starts in its rank's buffer, and the size of that buffer."""
    offsets, end = {}, _ALIGNMENT
    for name in outline.names:
        if isinstance(header := outline.summary(name), _Header):
            offsets[name] = end
            end += -(-header.nbytes // _ALIGNMENT) * _ALIGNMENT
    return offsets, end


def _view(buffer: Tensor, offset: int, header: _Header) -> Tensor:
    return buffer[offset : offset + header.nbytes].view(header.dtype).view(header.shape)


def _pack(outline: Outline, leaves: dict[str, Any], device: torch.device) -> Tensor:
    offsets, size = _offsets(outline)
    buffer = torch.zeros(size, dtype=torch.uint8, device=device)
    for name, offset in offsets.items():
        _view(buffer, offset, outline.summary(name)).copy_(as_tensor(leaves[name]).detach())
    return buffer


def _unpack(outline: Outline, buffer: Tensor, own: dict[str, Any]) -> dict[str, Any]:
    leaves = {name: outline.summary(name) for name in outline.names}
    for name, offset in _offsets(outline)[0].items():
        header = leaves[name]
        tensor = _view(buffer, offset, header)
        if header.is_numpy:
            leaves[name] = tensor.numpy(force=True)
        else:
            leaves[name] = tensor.to(own[name].device if isinstance(own[name], Tensor) else "cpu")
    return leaves
