"""Python's own containers. Each node also serves for the raw items of a subclass."""

import builtins
import enum
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from ..classes import SCALAR_TYPES
from ..errors import differs
from ..metadata import POSITIONAL, Metadata
from ..tracing import inherited, maxlen_of
from .base import DICT, LIST, NONE, TREE, TUPLE, Children, Flat, HoldsArrays, Node, Purpose
from .key_order import sorted_keys

T = TypeVar("T")
E = TypeVar("E")

Factory = Callable[[], object] | None

_INTERCHANGEABLE_DICTS = (dict, OrderedDict, defaultdict)
# `frozendict` came with Python 3.15.
FROZEN_DICTS: tuple[Any, ...] = (
    MappingProxyType,
    *filter(None, [vars(builtins).get("frozendict")]),
)


class ItemsNode(Node[T, E]):
    """A container whose items are stored where no attribute shows them."""

    def refill(self, obj: T, metadata: Metadata[E], children: Children) -> None:
        """Replace the items of `obj`, if it is mutable."""


AnyItemsNode = ItemsNode[Any, Any]


class NoneNode(Node[None, None]):
    def __init__(self) -> None:
        super().__init__(type(None), mutable=False)
        self.kind = NONE

    def flatten(self, obj: None, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[None]:
        return (), POSITIONAL

    def unflatten(self, metadata: Metadata[None], children: Children) -> None:
        return None


class ListNode(ItemsNode[list[object], None]):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)
        if cls is list:
            self.kind = LIST

    def flatten(self, obj: list[object], purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[None]:
        return (obj if self.cls is list else list(inherited(list, "__iter__", obj)())), POSITIONAL

    def unflatten(self, metadata: Metadata[None], children: Children) -> list[object]:
        if self.cls is list:
            return list(children)
        obj = list.__new__(self.cls)
        inherited(list, "extend", obj)(children)
        return obj

    def refill(self, obj: list[object], metadata: Metadata[None], children: Children) -> None:
        inherited(list, "__setitem__", obj)(slice(None), children)


class TupleNode(ItemsNode[tuple[object, ...], None]):
    """Tuples, and named tuples when `fields` is given."""

    def __init__(self, cls: type[tuple[object, ...]], fields: tuple[str, ...] = ()) -> None:
        super().__init__(cls, mutable=False)
        self.usual = Metadata(attrs=fields)
        if cls.__iter__ is tuple.__iter__:
            self.kind = TUPLE

    def flatten(
        self, obj: tuple[object, ...], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[None]:
        return (obj if self.cls is tuple else tuple(tuple.__iter__(obj))), self.usual

    def unflatten(self, metadata: Metadata[None], children: Children) -> tuple[object, ...]:
        return tuple(children) if self.cls is tuple else tuple.__new__(self.cls, children)


class StructSeqNode(Node[tuple[object, ...], None]):
    """Named tuples written in C, such as the result of `torch.max`."""

    def __init__(self, cls: type, fields: tuple[str, ...]) -> None:
        super().__init__(cls, mutable=False)
        self.usual = Metadata(attrs=fields)

    def flatten(
        self, obj: tuple[object, ...], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[None]:
        return tuple(obj), self.usual

    def unflatten(self, metadata: Metadata[None], children: Children) -> tuple[object, ...]:
        return self.cls(tuple(children))


class DequeNode(ItemsNode[deque[object], int | None]):
    """`extra` is the deque's `maxlen`."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(
        self, obj: deque[object], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[int | None]:
        items = list(obj if self.cls is deque else deque.__iter__(obj))
        return items, Metadata(extra=maxlen_of(obj))

    def unflatten(self, metadata: Metadata[int | None], children: Children) -> deque[object]:
        if self.cls is deque:
            return deque(children, maxlen=metadata.extra)
        obj = deque.__new__(self.cls)
        self.refill(obj, metadata, children)
        return obj

    def refill(
        self, obj: deque[object], metadata: Metadata[int | None], children: Children
    ) -> None:
        deque.__init__(obj, children, metadata.extra)


class SetNode(ItemsNode[Any, bool]):
    """`extra` says whether the members have an order to be paired by."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=issubclass(cls, set))

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[bool]:
        members = tuple(inherited(set if self.mutable else frozenset, "__iter__", obj)())
        is_ordered = all(type(x) in SCALAR_TYPES or isinstance(x, enum.Enum) for x in members)
        return (sorted_keys(members) if is_ordered else members), Metadata(extra=is_ordered)

    def unflatten(self, metadata: Metadata[bool], children: Children) -> object:
        if self.cls is set or self.cls is frozenset:
            return self.cls(children)
        if not self.mutable:
            return frozenset.__new__(self.cls, children)
        obj = set.__new__(self.cls)
        set.update(obj, children)
        return obj

    def refill(self, obj: set[object], metadata: Metadata[bool], children: Children) -> None:
        if self.mutable:
            set.__init__(obj, children)

    def align(self, expected: Flat[bool], found: Flat[bool], position: int) -> Children:
        members = super().align(expected, found, position)
        if len(members) < 2 or (expected[1].extra and found[1].extra):
            return members
        if set(members) == set(expected[0]):
            return expected[0]
        raise differs(
            position, "the members of two sets have no order to pair them by. Use a tuple or dict."
        )


class DictNode(ItemsNode[Any, Factory]):
    """`dict`, `OrderedDict`, `defaultdict` and the frozen dicts. `extra` is the factory."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=issubclass(cls, dict))
        self.is_exact = cls in (*_INTERCHANGEABLE_DICTS, *FROZEN_DICTS)
        self.is_ordered = issubclass(cls, OrderedDict)
        self.base = next(b for b in (OrderedDict, dict, *FROZEN_DICTS) if issubclass(cls, b))
        self.has_factory = issubclass(cls, defaultdict)
        if cls is dict:
            self.kind = DICT

    def flatten(self, obj: Any, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[Factory]:
        factory = obj.default_factory if self.has_factory else None
        if not self.is_exact:
            obj = dict(self.base.items(obj))
        order = tuple(obj)
        if purpose != TREE or self.is_ordered:
            return list(obj.values()), Metadata(order, extra=factory)
        keys = sorted_keys(order)
        return [obj[key] for key in keys], Metadata(keys, order=order, extra=factory)

    def unflatten(self, metadata: Metadata[Factory], children: Children) -> object:
        if not (self.is_exact or self.mutable):
            return self.base.__new__(self.cls, _items_of(metadata, children))
        if not self.is_exact:
            obj = dict.__new__(self.cls)
            self._add(obj, metadata, children)
            return obj
        items = _items_of(metadata, children)
        if self.cls is dict:
            return items
        return self.cls(metadata.extra, items) if self.has_factory else self.cls(items)

    def refill(self, obj: object, metadata: Metadata[Factory], children: Children) -> None:
        if self.mutable:
            inherited(self.base, "clear", obj)()
            self._add(obj, metadata, children)

    def _add(self, obj: Any, metadata: Metadata[Factory], children: Children) -> None:
        for key, value in _items_of(metadata, children).items():
            self.base.__setitem__(obj, key, value)
        if self.has_factory:
            object.__setattr__(obj, "default_factory", metadata.extra)

    def accepts(self, other: type, purpose: Purpose) -> bool:
        if purpose == TREE and self.cls in _INTERCHANGEABLE_DICTS:  # as in optree and torch
            return other in _INTERCHANGEABLE_DICTS
        return super().accepts(other, purpose)

    def align(self, expected: Flat[Factory], found: Flat[Factory], position: int) -> Children:
        if self.cls in _INTERCHANGEABLE_DICTS and (expected[1].static or found[1].static):
            # The `_metadata` of a state dict is no part of its structure.
            found = found[0], found[1].with_static(expected[1].static)
        return super().align(expected, found, position)


def _items_of(metadata: Metadata[Factory], children: Children) -> Mapping[Hashable, object]:
    items = dict(zip(metadata.keys or (), children, strict=True))
    return items if metadata.order is None else {key: items[key] for key in metadata.order}


class ChainMapNode(Node[ChainMap[Hashable, object], None]):
    """The children are the layers, so that shadowed entries survive."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(
        self, obj: ChainMap[Hashable, object], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[None]:
        return (tuple(obj.maps),), Metadata(attrs=("maps",))

    def unflatten(
        self, metadata: Metadata[None], children: Sequence[Any]
    ) -> ChainMap[Hashable, object]:
        obj = object.__new__(self.cls)
        object.__setattr__(obj, "maps", list(children[0]))
        return obj
