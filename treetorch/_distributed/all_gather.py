"""`all_gather`."""

import functools
import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays.basics import as_tensor, is_numeric, torch_dtype
from .._arrays.pad import Pad
from .._move.convert import detach
from .._rows.join import cat_groups
from .._rows.kinds import ARRAY, Classifier
from .._tree.builds import flatten, unflatten
from .._tree.errors import Fault, differs, unnamed, verb
from .._tree.nodes.base import ROWS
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

_ALIGNMENT = 16
_detach = unnamed(detach)


class _Header(NamedTuple):
    """All of a numeric array but its bytes."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_numpy: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@verb
def all_gather(tree: T, *, pad: Pad = None, group: ProcessGroup = None) -> T:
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
    classifier = Classifier()
    summarise = functools.partial(_summarise, classifier)
    if not has_process_group():
        leaves, structure = flatten(tree, classifier.may_be_column, ROWS)
        each_leaf(structure, summarise, leaves)
        joined = cat_groups(structure, [[_detach(x)] for x in leaves], classifier, 0, pad)
        return unflatten(structure, joined)  # type: ignore[no-any-return]

    def prepare() -> tuple[tuple[dict[str, object], Structure, Tensor], Outline]:
        leaves, structure = flatten(tree, classifier.may_be_column, ROWS)
        outline = Outline(structure, each_leaf(structure, summarise, leaves))
        by_name = dict(zip(outline.names, leaves, strict=True))
        return (by_name, structure, _pack(outline, by_name, transport_device(group))), outline

    (own, structure, packed), messages = share_outcome(prepare, group)

    def compare() -> tuple[list[Outline], None]:
        outlines = [pickle.loads(message) for message in messages]
        check_outlines(outlines)
        each_leaf(structure, _check_dtypes, [[o.summary(name) for o in outlines] for name in own])
        return outlines, None

    outlines, _ = share_outcome(compare, group)
    size = max(_offsets(outline)[1] for outline in outlines)
    sent = torch.nn.functional.pad(packed, (0, size - len(packed)))
    received = [torch.empty_like(sent) for _ in outlines]
    dist.all_gather(received, sent, group=group)
    ranks = [_unpack(o, buffer, own) for o, buffer in zip(outlines, received, strict=True)]
    groups = [[rank[name] for rank in ranks] for name in own]
    joined = cat_groups(structure, groups, classifier, 0, pad)
    return unflatten(structure, joined)  # type: ignore[no-any-return]


def _summarise(classifier: Classifier, leaf: Any) -> object:
    if classifier.kind_of(leaf) != ARRAY:
        return _detach(leaf)
    if not leaf.ndim:
        raise Fault("a 0-d array", "it has no rows. Use all_reduce, or give it one with x[None].")
    if not is_numeric(leaf):
        return leaf
    return _Header(tuple(leaf.shape), torch_dtype(leaf.dtype), not isinstance(leaf, Tensor))


def _check_dtypes(summaries: Sequence[object]) -> None:
    """A rank without rows must not promote the others' integers to its default float."""
    first = summaries[0]
    for rank, summary in enumerate(summaries):
        if (
            isinstance(summary, _Header)
            and isinstance(first, _Header)
            and summary.dtype != first.dtype
        ):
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


def _unpack(outline: Outline, buffer: Tensor, own: dict[str, object]) -> dict[str, object]:
    leaves = {name: outline.summary(name) for name in outline.names}
    for name, offset in _offsets(outline)[0].items():
        header = leaves[name]
        tensor = _view(buffer, offset, header)
        if header.is_numpy:
            leaves[name] = tensor.numpy(force=True)
        else:
            model = own[name]
            leaves[name] = tensor.to(model.device if isinstance(model, Tensor) else "cpu")
    return leaves
