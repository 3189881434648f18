"""`all_gather`."""

import functools
import pickle
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays.basics import as_tensor, is_numeric, with_own_values
from .._arrays.subclasses import rows_in_class_of
from .._move.convert import ready_to_send
from .._padding.option import PadOption
from .._rows.join import cat_groups, with_named_columns
from .._rows.kinds import Classifier, leaf_of
from .._rows.leaf import Leaf
from .._tree.errors import Fault, verb
from .._tree.structure import Group, Structure, each_leaf
from .collectives import (
    Outline,
    ProcessGroup,
    check_outlines,
    has_process_group,
    share_outcome,
    transport_device,
)
from .parcel import Parcel

T = TypeVar("T")


class _Numbers(NamedTuple):
    """A leaf of numbers, as the plain tensors that a parcel carries in its buffer."""

    kind: type[Leaf]
    tensors: list[Tensor]
    is_numpy: bool


@verb
def all_gather(
    tree: T,
    *,
    pad: PadOption = None,
    ragged: Iterable[Hashable] | None = None,
    group: ProcessGroup = None,
) -> T:
    """`cat` the trees of all ranks, in rank order. Their row counts may differ, and be zero.

    One collective carries all arrays, and the tensors in columns. The rest travels pickled. Without
    a process group, the result has the values of `tree`.

    Args:
        tree: This rank's rows. A 0-d array has none: see `all_reduce`.
        pad: As in `cat`, for other dimensions that differ between ranks.
        ragged: As in `cat`, for lists with one entry a row.
        group: The process group, by default the world.

    Examples:
        >>> tt.distributed.all_gather({"y": torch.tensor([1, 0]), "name": ["a", "b"]})
        {'y': tensor([1, 0]), 'name': ['a', 'b']}
    """
    classifier = Classifier()

    def summarise() -> tuple[list[object], Structure, list[object]]:
        groups, structure = with_named_columns(
            [tree], lambda x: classifier.may_be_column(x[0]), ragged
        )
        leaves = [leaf for (leaf,) in groups]
        summaries = each_leaf(structure, functools.partial(_summarise, classifier), leaves)
        return leaves, structure, summaries

    def join(leaves: list[object], structure: Structure, summaries: list[Group]) -> T:
        groups = each_leaf(structure, _received, summaries, leaves)
        joined: T = cat_groups(structure, groups, classifier, 0, pad)
        return joined

    if not has_process_group():
        leaves, structure, summaries = summarise()
        return join(leaves, structure, [[summary] for summary in summaries])

    def pack() -> tuple[tuple[list[object], Structure, list[str], Parcel], tuple[bytes, int]]:
        leaves, structure, summaries = summarise()
        outline = Outline(structure, summaries)
        parcel = Parcel(outline, transport_device(group))
        return (leaves, structure, outline.names, parcel), (parcel.pickled, len(parcel.buffer))

    (leaves, structure, names, parcel), messages = share_outcome(pack, group)
    pickles, sizes = zip(*map(pickle.loads, messages), strict=True)
    sent = torch.nn.functional.pad(parcel.buffer, (0, max(sizes) - len(parcel.buffer)))
    buffers = [torch.empty_like(sent) for _ in sizes]
    dist.all_gather(buffers, sent, group=group)

    def unpack() -> tuple[T, None]:
        outlines = list(map(parcel.open, pickles, buffers))
        check_outlines(outlines)
        return join(
            leaves, structure, [[o.summary(name) for o in outlines] for name in names]
        ), None

    return share_outcome(unpack, group)[0]


def _summarise(classifier: Classifier, value: Any) -> object:
    leaf = classifier.leaf(value)
    arrays = leaf.arrays()
    if arrays and not arrays[0].ndim:
        raise Fault("a 0-d array", "it has no rows. Use all_reduce, or give it one with x[None].")
    if not (arrays and is_numeric(arrays[0])):
        return ready_to_send(value)
    tensors = [with_own_values(as_tensor(array)).detach() for array in arrays]
    if has_process_group():
        tensors = [x if type(x) is Tensor else x.as_subclass(Tensor) for x in tensors]
    return _Numbers(type(leaf), tensors, is_numpy=not isinstance(arrays[0], Tensor))


def _received(summaries: Group, own: object) -> Group:
    """What the ranks have at one leaf, with tensors on the device of this rank's `own`."""
    numbers = [(rank, x.tensors[0]) for rank, x in enumerate(summaries) if type(x) is _Numbers]
    dtypes = [(rank, tensor.dtype) for rank, tensor in numbers if tensor.numel()]
    for rank, dtype in dtypes:
        if dtype != dtypes[0][1]:
            problem = f"input {rank} differs from input {dtypes[0][0]}"
            raise Fault(problem, f"dtype {dtype} against {dtypes[0][1]}. Cast them alike.")
    return [_as_array(x, own) if type(x) is _Numbers else x for x in summaries]


def _as_array(numbers: _Numbers, own: object) -> object:
    values = (*leaf_of(own).arrays(), None)[0]
    device = values.device if isinstance(values, Tensor) else "cpu"
    arrays = [x.numpy(force=True) if numbers.is_numpy else x.to(device) for x in numbers.tensors]
    array = numbers.kind.of_arrays(*arrays)
    return rows_in_class_of(own, array) if type(array) is Tensor else array
