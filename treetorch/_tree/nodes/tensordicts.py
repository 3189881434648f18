"""`TensorDict` and tensorclasses, whose `batch_size` and `device` follow from their leaves."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from ..classes import derives_from
from ..column import Column, CopiedColumn, PaddedColumn
from ..errors import Fault
from ..metadata import Metadata
from .base import RESHAPE, ROWS, TREE, Children, Flat, HoldsArrays, Node, Purpose

_SHAPE_CARRIER = "batch_size"


class _EntryLayout(NamedTuple):
    purpose: Purpose
    batch_size: tuple[int, ...]
    names: tuple[str | None, ...]
    device: str | bool  # False for none. A pickle up to version 6 says only whether it had one
    shapes: tuple[tuple[int, ...] | None, ...]  # None for an entry that is not a tensor
    stacked: tuple[bool, ...]  # whether such an entry has a value for each row
    unbatched: tuple[str, ...] = ()  # the keys of the children that are `UnbatchedTensor`s


_Extra = tuple[Any, ...]  # a `_EntryLayout` as a plain tuple, since pickles name no private class


class TensorDictNode(Node[Any, _Extra]):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(self, obj: Any, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[_Extra]:
        return self.take_apart(obj, purpose, purpose != TREE and obj.batch_dims > 0)

    def flatten_to_convert(self, obj: Any, holds_arrays: HoldsArrays) -> Flat[_Extra]:
        return self.take_apart(obj, TREE, obj.device is not None)

    def take_apart(self, obj: Any, purpose: Purpose, needs_tensor: bool) -> Flat[_Extra]:
        entries = dict(obj.items())
        unbatched = {key: value for key, value in entries.items() if _is_unbatched(value)}
        static = {} if purpose == TREE else unbatched  # they have no rows
        keys = tuple(
            sorted(entries) if purpose == TREE else [k for k in entries if k not in static]
        )
        children = [_unwrap(entries[key], purpose) for key in keys]
        attrs: tuple[str, ...] = ()
        if needs_tensor and all(_shape(child) is None for child in children):
            # With no tensor to tell the new batch size or device, an empty one goes along.
            children.append(torch.empty(*obj.batch_size, 0, device=obj.device))
            attrs = (_SHAPE_CARRIER,)
        layout = _EntryLayout(
            purpose,
            tuple(obj.batch_size),
            tuple(obj.names),
            obj.device is not None and str(obj.device),
            tuple(map(_shape, children)),
            tuple(isinstance(child, Column) for child in children),
            tuple(unbatched),
        )
        return children, Metadata(keys, attrs, static, tuple(entries), tuple(layout))

    def unflatten(self, metadata: Metadata[_Extra], children: Sequence[Any]) -> object:
        layout = _EntryLayout(*metadata.extra)
        children, keys = [*children], metadata.keys or ()
        for place, key in enumerate(keys):
            if key in layout.unbatched and isinstance(children[place], torch.Tensor):
                children[place] = sys.modules["tensordict"].UnbatchedTensor(children[place])
        batch_size = _batch_size(layout, children)
        entries: dict[Any, Any] = {
            key: _wrap(child, batch_size, stacked)
            for key, child, stacked in zip(keys, children, layout.stacked, strict=False)
        }
        devices = {child.device for child in children if _shape(child) is not None}
        for key, tensor in metadata.static.items():
            entries[key] = _beside(tensor, devices)
        devices = devices or {x.device for x in entries.values() if _is_unbatched(x)}
        if not devices and isinstance(layout.device, str):
            devices = {torch.device(layout.device)}
        obj = object.__new__(self.cls)
        sys.modules["tensordict"].TensorDict.__init__(
            obj,
            {key: entries[key] for key in metadata.order or ()},
            batch_size=batch_size,
            device=devices.pop() if layout.device and len(devices) == 1 else None,
        )
        # The constructor of tensordict 0.14 refuses names if an entry has more batch dimensions.
        if names := _names(layout, len(batch_size)):
            obj.names = names
        return obj

    def restorer(self, obj: Any) -> Callable[[], object] | None:
        return obj.lock_ if obj.is_locked else None


class TensorClassNode(Node[Any, Metadata[_Extra]]):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)
        self.entries = TensorDictNode(sys.modules["tensordict"].TensorDict)

    def flatten(
        self, obj: Any, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[Metadata[_Extra]]:
        return self._named(obj, self.entries.flatten(self._inner(obj), purpose, holds_arrays))

    def flatten_to_convert(self, obj: Any, holds_arrays: HoldsArrays) -> Flat[Metadata[_Extra]]:
        return self._named(obj, self.entries.flatten_to_convert(self._inner(obj), holds_arrays))

    def _inner(self, obj: Any) -> object:
        if type(obj._tensordict) is not self.entries.cls:
            raise _lazy_tensordict(type(obj._tensordict))
        return obj._tensordict

    def _named(self, obj: Any, flat: Flat[_Extra]) -> Flat[Metadata[_Extra]]:
        children, inner = flat
        attrs = (*map(str, inner.keys or ()), *inner.attrs)
        return children, Metadata(None, attrs, {**obj._non_tensordict, **inner.static}, extra=inner)

    def unflatten(self, metadata: Metadata[Metadata[_Extra]], children: Children) -> object:
        obj = object.__new__(self.cls)
        obj.__dict__.update(
            _tensordict=self.entries.unflatten(metadata.extra, children),
            _non_tensordict={
                name: value for name, value in metadata.static.items() if not _is_unbatched(value)
            },
            _is_initialized=True,
        )
        return obj

    def restorer(self, obj: Any) -> Callable[[], object] | None:
        return obj.lock_ if obj.is_locked else None


class LazyTensorDictNode(Node[object, None]):
    """A lazy stack, or a view of another TensorDict or of a file: its entries are computed."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=False)

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> NoReturn:
        raise _lazy_tensordict(self.cls)

    def unflatten(self, metadata: Metadata[None], children: Children) -> NoReturn:
        raise _lazy_tensordict(self.cls)


def _lazy_tensordict(cls: type) -> Fault:
    return Fault(
        f"cannot rebuild {cls.__name__}",
        "it computes its entries on demand. Call its to_tensordict() first.",
    )


def _is_unbatched(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and type(value) is not torch.Tensor
        and derives_from(type(value), "tensordict", "UnbatchedTensor")
    )


def _beside(unbatched: Any, devices: set[torch.device]) -> object:
    """An `UnbatchedTensor` on the device of the other entries, which a loader may have moved."""
    moved = unbatched.to(*devices) if len(devices) == 1 else unbatched
    return type(unbatched)(moved)


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of an entry with batch dimensions, and None for any other."""
    if _is_unbatched(value):
        return None
    is_collection = hasattr(type(value), "batch_dims") or hasattr(type(value), "_is_tensorclass")
    return tuple(value.shape) if isinstance(value, torch.Tensor) or is_collection else None


def _unwrap(value: Any, purpose: Purpose) -> object:
    """Entries that are not tensors become constants and columns."""
    if derives_from(type(value), "tensordict", "NonTensorStack"):
        if purpose == RESHAPE and value.batch_dims > 1:
            raise Fault(
                "a NonTensorStack has several batch dimensions",
                "only its first can be selected or joined. Use the TensorDict's own methods.",
            )
        # The tree that users see may be pickled, so it has the public class.
        return (Column if purpose == TREE else CopiedColumn)(value.tolist())
    if derives_from(type(value), "tensordict", "NonTensorDataBase"):
        return value.data
    return value


def _wrap(value: object, batch_size: tuple[int, ...], stacked: bool, side: str = "") -> object:
    tensordict = sys.modules["tensordict"]
    if _shape(value) is not None or _is_unbatched(value):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        raise Fault(
            "a TensorDict cannot hold NumPy arrays",
            "it would turn them back into tensors. Call its to_dict() first.",
        )
    if batch_size and (isinstance(value, Column) or (stacked and isinstance(value, list))):
        side = value.side if isinstance(value, PaddedColumn) else side
        if rows := _padded(value, batch_size[0], side):
            return tensordict.NonTensorStack(
                *(_wrap(row, batch_size[1:], stacked, side) for row in rows)
            )
        value = Column()
    return tensordict.NonTensorData(data=value, batch_size=batch_size)


def _padded(rows: list[object], length: int, side: str) -> list[object]:
    """The rows padded to `length` with None, as tensordict's own padding has it."""
    if len(rows) != length and not side:
        raise Fault(
            "a NonTensorStack does not fit the batch size",
            f"{len(rows)} values against {length}. If the tensors are padded, name it in pad too.",
        )
    blanks = [None] * (length - len(rows))
    return [*blanks, *rows] if side == "left" else [*rows, *blanks]


def _batch_size(layout: _EntryLayout, children: Children) -> tuple[int, ...]:
    shapes = [shape for shape in map(_shape, children) if shape is not None]
    if not shapes:
        return layout.batch_size
    rank = len(layout.batch_size)
    for old, new in zip(layout.shapes, map(_shape, children), strict=True):
        if old is not None and new is not None:
            # Row operations add and remove batch dimensions. An arbitrary function is taken to
            # have done so if it left the other dimensions alone.
            features = old[rank:]
            if layout.purpose != TREE or new[max(len(new) - len(features), 0) :] == features:
                rank = max(rank + len(new) - len(old), 0)
            break
    shared: list[int] = []
    for sizes in list(zip(*shapes, strict=False))[:rank]:
        if any(size != sizes[0] for size in sizes):
            break
        shared.append(sizes[0])
    return tuple(shared)


def _names(layout: _EntryLayout, rank: int) -> list[str | None] | None:
    if not rank or not any(layout.names):
        return None
    if rank == len(layout.names) or layout.purpose == ROWS:
        return [*[None] * rank, *layout.names][-rank:]
    return None
