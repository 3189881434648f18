"""Python's own containers. Each node also serves for the items of a subclass."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from itertools import repeat
from operator import countOf, itemgetter
from types import MappingProxyType
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..classes import SCALAR_TYPES
from ..errors import differs
from ..metadata import POSITIONAL, Metadata
from .base import TREE, Flat, Node

_INTERCHANGEABLE_DICTS = (dict, OrderedDict, defaultdict)


def sorted_keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    """The keys sorted, or failing that sorted within each type, or else as they are."""
    if all(type(key) in SCALAR_TYPES or isinstance(key, (str, int, tuple)) for key in keys):
        try:
            return tuple(sorted(keys))
        except (TypeError, RuntimeError):
            pass
    try:
        return tuple(sorted(keys, key=lambda key: (type(key).__qualname__, key)))
    except (TypeError, RuntimeError):
        return keys


def dict_columns(dicts: Sequence[Any], keys: Sequence[Any]) -> list[Sequence[Any]] | None:
    """The values under each key, or None unless every dict has exactly these keys."""
    if sum(map(len, dicts)) != len(dicts) * len(keys):
        return None
    try:
        return [list(map(itemgetter(key), dicts)) for key in keys]
    except KeyError:
        return None


def fill_dicts(dicts: list[Any], keys: Sequence[Any], columns: list[Sequence[Any]]) -> None:
    # Twice as fast as a `dict(zip(keys, row))` for each row.
    for key, column in zip(keys, columns, strict=True):
        for target, value in zip(dicts, column):  # noqa: B905
            target[key] = value


class NoneNode(Node):
    def __init__(self) -> None:
        super().__init__(type(None), mutable=False)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return (), POSITIONAL

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        return None

    def suits_optree(self, metadata: Metadata) -> bool:
        return True

    def columns(self, objs: Sequence[Any], metadata: Metadata) -> list[Sequence[Any]] | None:
        return []


class _IndexedNode(Node):
    def columns(self, objs: Sequence[Any], metadata: Metadata) -> list[Sequence[Any]] | None:
        if countOf(map(len, objs), len(objs[0])) != len(objs):
            return None
        return list(zip(*objs, strict=True))


class ListNode(_IndexedNode):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        if self.cls is list:
            return obj, POSITIONAL
        # A subclass may compute what it hands out, but dynamo cannot read past it.
        return (list(obj) if is_dynamo_compiling() else list.copy(obj)), POSITIONAL

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        if self.cls is list:
            return list(children)
        obj: list[Any] = list.__new__(self.cls)
        if is_dynamo_compiling():
            obj.extend(children)
        else:
            list.extend(obj, children)
        return obj

    def suits_optree(self, metadata: Metadata) -> bool:
        return True


class TupleNode(_IndexedNode):
    """Tuples, and named tuples when `fields` is given."""

    def __init__(self, cls: type, fields: tuple[str, ...] = ()) -> None:
        super().__init__(cls, mutable=False)
        self.metadata = Metadata(attrs=fields)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return (obj if self.cls is tuple else tuple(tuple.__iter__(obj))), self.metadata

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        return tuple(children) if self.cls is tuple else tuple.__new__(self.cls, children)

    def suits_optree(self, metadata: Metadata) -> bool:
        return True

    def unflatten_many(self, metadata: Metadata, columns: list[Sequence[Any]]) -> list[Any]:
        rows = zip(*columns, strict=True)
        return list(rows if self.cls is tuple else map(tuple.__new__, repeat(self.cls), rows))


class StructSeqNode(_IndexedNode):
    """Named tuples written in C, such as the result of `torch.max`."""

    def __init__(self, cls: type, fields: tuple[str, ...]) -> None:
        super().__init__(cls, mutable=False)
        self.metadata = Metadata(attrs=fields)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return tuple(obj), self.metadata

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        return self.cls(tuple(children))

    def suits_optree(self, metadata: Metadata) -> bool:
        return True


class DequeNode(Node):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return list(obj if self.cls is deque else deque.__iter__(obj)), Metadata(extra=obj.maxlen)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        if self.cls is deque:
            return deque(children, maxlen=metadata.extra)
        obj: deque[Any] = deque.__new__(self.cls)
        deque.__init__(obj, children, metadata.extra)
        return obj

    def suits_optree(self, metadata: Metadata) -> bool:
        return True


class SetNode(Node):
    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=issubclass(cls, set))

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        members = tuple(obj)
        is_ordered = all(type(member) in SCALAR_TYPES for member in members)
        return (sorted_keys(members) if is_ordered else members), Metadata(extra=is_ordered)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        if self.cls is set or self.cls is frozenset:
            return self.cls(children)
        if not self.mutable:
            return frozenset.__new__(self.cls, children)
        obj: set[Any] = set.__new__(self.cls)
        set.update(obj, children)
        return obj

    def align(self, expected: Flat, found: Flat, position: int) -> Sequence[Any]:
        members = super().align(expected, found, position)
        if len(members) < 2 or (expected[1].extra and found[1].extra):
            return members
        if set(members) == set(expected[0]):
            return expected[0]
        raise differs(
            position, "the members of two sets have no order to pair them by. Use a tuple or dict."
        )


class DictNode(Node):
    """`dict`, `OrderedDict`, `defaultdict` and `MappingProxyType`."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=cls is not MappingProxyType)
        self.is_exact = cls in (*_INTERCHANGEABLE_DICTS, MappingProxyType)
        self.is_ordered = issubclass(cls, OrderedDict)
        self.has_factory = issubclass(cls, defaultdict)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        factory = obj.default_factory if self.has_factory else None
        if not self.is_exact:  # a subclass may compute what it hands out
            obj = dict(OrderedDict.items(obj) if self.is_ordered else dict.items(obj))
        order = tuple(obj)
        if view != TREE or self.is_ordered:
            return list(obj.values()), Metadata(order, extra=factory)
        keys = sorted_keys(order)
        return [obj[key] for key in keys], Metadata(keys, order=order, extra=factory)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        items = dict(zip(metadata.keys or (), children, strict=True))
        if metadata.order is not None:
            items = {key: items[key] for key in metadata.order}
        if self.cls is dict:
            return items
        if self.is_exact:
            return self.cls(metadata.extra, items) if self.has_factory else self.cls(items)
        base: Any = OrderedDict if self.is_ordered else dict
        obj: Any = dict.__new__(self.cls)
        for key, value in items.items():
            base.__setitem__(obj, key, value)
        if self.has_factory:
            object.__setattr__(obj, "default_factory", metadata.extra)
        return obj

    def suits_optree(self, metadata: Metadata) -> bool:
        # Other keys may be tensors, which `to` moves, or may sort differently there.
        key_types = set(map(type, metadata.keys or ()))
        return self.cls in (dict, defaultdict) and (key_types <= {str} or key_types == {int})

    def open_copy(self, obj: Any) -> tuple[Any, dict[str, Any]] | None:
        if self.cls is not dict:
            return None
        for key in obj:
            if type(key) is not str:  # it may be a tensor
                return None
        copy = obj.copy()
        return copy, copy

    def accepts(self, other: Node | None, view: str) -> bool:
        if view == TREE and self.cls in _INTERCHANGEABLE_DICTS:  # as in optree and torch
            return other is not None and other.cls in _INTERCHANGEABLE_DICTS
        return super().accepts(other, view)

    def columns(self, objs: Sequence[Any], metadata: Metadata) -> list[Sequence[Any]] | None:
        # Looking for a missing key in a defaultdict would add it.
        return None if self.has_factory else dict_columns(objs, metadata.keys or ())

    def unflatten_many(self, metadata: Metadata, columns: list[Sequence[Any]]) -> list[Any]:
        if self.cls is not dict or metadata.order is not None:
            return super().unflatten_many(metadata, columns)
        keys = metadata.keys or ()
        dicts = list(map(dict.copy, repeat(dict.fromkeys(keys), len(columns[0]))))
        fill_dicts(dicts, keys, columns)
        return dicts


class ChainMapNode(Node):
    """The children are the layers, so that shadowed entries survive."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=True)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return (tuple(obj.maps),), Metadata(attrs=("maps",))

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        obj = object.__new__(self.cls)
        object.__setattr__(obj, "maps", list(children[0]))
        return obj
