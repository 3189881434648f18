"""The mask that `Pad(mask=...)` asks for, and its place beside the field."""

import functools
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from .._arrays.interop import as_tensor
from .._arrays.segments import beside
from .._tree.builds import unflatten
from .._tree.classes import Array, NumPyArray
from .._tree.errors import Fault
from .._tree.paths import Path
from .._tree.structure import (
    Group,
    Structure,
    children_of,
    class_of,
    count_leaves,
    keys_of,
    subtrees,
)
from .spec import Padding

_Keys = tuple[Hashable, ...]


def mask_of(batch: Array, padding: Padding, sizes_in: Callable[[int], NumPyArray]) -> Array:
    """True where `batch` has values. `sizes_in(axis)` gives the size that each row had."""
    axes, masks = padding.axes(batch.ndim - 1), []
    for which, axis in enumerate(axes):
        width = batch.shape[axis + 1]
        places = np.arange(width, dtype=np.min_scalar_type(width))  # narrow ones compare faster
        places = places if padding.side == "right" else places[::-1].copy()
        sizes = padding.truncated(sizes_in(axis), which).astype(places.dtype)
        shape = [len(sizes), *[width if other == axis else 1 for other in sorted(axes)]]
        masks.append((places < sizes[:, None]).reshape(shape))
    return beside(functools.reduce(np.logical_and, masks), batch)  # type: ignore[no-any-return]


def wants_masks(paddings: Sequence[Padding | None]) -> bool:
    return any(padding is not None and padding.mask is not None for padding in paddings)


def with_masks(
    structure: Structure, leaves: Group, paddings: Sequence[Padding | None], masks: Group
) -> Any:
    """`unflatten`. `masks` has a mask or None for each leaf, or is empty."""
    if not masks:
        return unflatten(structure, leaves)
    return MaskPlaces(structure, paddings, masks).build(leaves, masks)


class MaskPlaces:
    """Puts each leaf's mask beside it in the tree. A place without room is refused at once."""

    def __init__(
        self, structure: Structure, paddings: Sequence[Padding | None], masks: Sequence[object]
    ) -> None:
        self._structure, nodes = structure, dict(subtrees(structure))
        self._paths = [path for path, node in nodes.items() if node is None]
        # For the path of a node, and each mask in it, the leaves that ask for that one.
        self._askers: dict[_Keys, dict[str, list[int]]] = {}
        for place, (path, padding) in enumerate(zip(self._paths, paddings, strict=True)):
            if padding and masks[place] is not None and (name := padding.mask) is not None:
                _check_room(nodes[Path(path[:-1])], name, path)
                self._askers.setdefault(path[:-1], {}).setdefault(name, []).append(place)

    def build(self, leaves: Sequence[object], masks: Sequence[Any]) -> Any:
        return self._build(self._structure, (), iter(leaves), masks)

    def _build(
        self, node: Structure, path: _Keys, leaves: Iterator[object], masks: Sequence[Any]
    ) -> Any:
        if node is None or not any(other[: len(path)] == path for other in self._askers):
            return unflatten(node, list(islice(leaves, count_leaves(node))))
        askers = self._askers.get(path, {})
        added = {name: self._only_mask(name, places, masks) for name, places in askers.items()}
        children = []
        for key, child in zip(keys_of(node), children_of(node), strict=True):
            built = self._build(child, (*path, key), leaves, masks)
            children.append(added.pop(key) if key in added else built)
        kind, record, metadata, *_ = node
        parent = unflatten(
            (kind, record, metadata, [None] * len(children), len(children)), children
        )
        for name, mask in added.items():
            parent[name] = mask
        return parent

    def _only_mask(self, name: str, places: list[int], masks: Sequence[Any]) -> object:
        first = masks[places[0]]
        for place in places[1:]:
            if not torch.equal(as_tensor(first).cpu(), as_tensor(masks[place]).cpu()):
                raise Fault(
                    f"two fields give different masks {name!r}",
                    f"the other is {self._paths[places[0]]}. Ask for the mask of one: "
                    "pad={(): ..., name: tt.Pad(..., mask=...)}.",
                    self._paths[place],
                )
        return first


def _check_room(parent: Structure, name: str, path: Path) -> None:
    children = dict(zip(keys_of(parent), children_of(parent), strict=True))
    if name in children and class_of(children[name]) is not type(None):
        detail = "the data has a field of that name. Pad that one, or choose another name."
    elif name not in children and not issubclass(class_of(parent) or object, MutableMapping):
        detail = f"put the field in a dict, or in a record whose field {name!r} is None."
    else:
        return
    raise Fault(f"no room for the mask {name!r}", detail, path)
