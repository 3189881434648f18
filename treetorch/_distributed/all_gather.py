"""`all_gather`, which pickles a tree without its tensors and sends those in one buffer."""

import functools
import io
import math
import pickle
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays.interop import as_tensor, is_numeric, is_ordinary, with_own_values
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

T = TypeVar("T")
_ALIGNMENT = 16

# Where a tensor starts in the buffer, its shape and dtype, and the type of its device.
_Header = tuple[int, tuple[int, ...], torch.dtype, str]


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


class Parcel(pickle.Pickler):
    """Plain pickle would send the whole storage behind each view, and name the sender's device."""

    def __init__(self, value: object, device: torch.device) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self._size = _ALIGNMENT
        self._tensors: dict[int, tuple[_Header, Tensor]] = {}
        self.dump(value)
        self.pickled = file.getvalue()
        self.buffer = torch.zeros(self._size, dtype=torch.uint8, device=device)
        self._devices: dict[str, torch.device] = {}
        for header, tensor in self._tensors.values():
            _view(self.buffer, header).copy_(tensor)
            self._devices.setdefault(tensor.device.type, tensor.device)

    def persistent_id(self, obj: object) -> _Header | None:
        if not (isinstance(obj, Tensor) and is_ordinary(obj)) or obj.is_meta:
            return None
        if id(obj) not in self._tensors:
            self._tensors[id(obj)] = (self._size, tuple(obj.shape), obj.dtype, obj.device.type), obj
            self._size += -(-obj.nbytes // _ALIGNMENT) * _ALIGNMENT
        return self._tensors[id(obj)][0]

    def open(self, pickled: bytes, buffer: Tensor) -> Any:
        """Another rank's value, with each tensor on this rank's device of the same type."""
        return _Opener(pickled, buffer, self._devices).load()


class _Opener(pickle.Unpickler):
    def __init__(self, pickled: bytes, buffer: Tensor, devices: dict[str, torch.device]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._buffer, self._devices = buffer, devices

    def persistent_load(self, header: _Header) -> Tensor:
        return _view(self._buffer, header).to(self._devices.get(header[3], header[3]))


def _view(buffer: Tensor, header: _Header) -> Tensor:
    start, shape, dtype, _ = header
    return buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
