"""Mappings, sequences and sets that have attributes beside their items."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import (
    Collection,
    Iterable,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from types import MappingProxyType
from typing import TypeVar

from ..equality import same
from ..errors import Fault
from ..metadata import Metadata
from ..objects import Attributes
from ..tracing import can_take_attributes, identical, is_own_dict, one_of
from .base import TREE, AnyNode, Children, Flat, HoldsArrays, Node, Purpose, cannot_rebuild
from .builtin import DequeNode, DictNode, ListNode, SetNode, TupleNode
from .fields import cache_names, is_child, unshared

T = TypeVar("T")
Own = TypeVar("Own")

# The node's own extra, the `attrs` and `extra` of its items, and the attributes that
# mirror an item.
ContainerExtra = tuple[Own, tuple[str, ...], object, tuple[str, ...]]
# The attribute that holds the items, the name of its class, and the attributes that list the keys.
Store = tuple[str | None, str | None, dict[str, object]]

# What a hand-written container may keep its items in, by name so that metadata stays plain data.
_STORE_NODES: list[AnyNode] = [
    *map(DictNode, (dict, OrderedDict, defaultdict, MappingProxyType)),
    *map(SetNode, (set, frozenset)),
    ListNode(list),
    TupleNode(tuple),
    DequeNode(deque),
]
_STORES: dict[str | None, AnyNode] = {node.cls.__name__: node for node in _STORE_NODES}
_STORE_TYPES = tuple(node.cls for node in _STORE_NODES)


class _ContainerNode(Node[T, ContainerExtra[Own]]):
    """Adds the attributes of a container to its items."""

    def __init__(self, cls: type, static: tuple[str, ...], *, mutable: bool) -> None:
        super().__init__(cls, mutable=mutable)
        self.static = static
        self.caches = cache_names(cls)
        self.attributes = Attributes(cls)

    def add_attributes(
        self,
        items: Flat[object],
        attributes: dict[str, object],
        own: Own,
        purpose: Purpose,
        holds_arrays: HoldsArrays,
    ) -> Flat[ContainerExtra[Own]]:
        values, inner = items
        children, names, static, mirrored = list(values), list(inner.attrs), {}, []
        by_key = dict(zip(inner.keys or (), values, strict=False))
        for name in sorted(attributes):
            value = attributes[name]
            if name in by_key and identical(by_key[name], value):  # as in ModelOutput and EasyDict
                mirrored.append(name)
            elif name in self.caches:
                continue
            elif name not in self.static and is_child(
                name, value, holds_arrays, may_have_rows=purpose != TREE and isinstance(value, list)
            ):
                names.append(name)
                children.append(value)
            else:
                static[name] = value
        extra = (own, inner.attrs, inner.extra, tuple(mirrored))
        return children, Metadata(inner.keys, tuple(names), static, inner.order, extra)

    def take_attributes(
        self, metadata: Metadata[ContainerExtra[Own]], children: Children
    ) -> tuple[Flat[object], dict[str, object]]:
        """Undo `add_attributes`."""
        _, inner_attrs, inner_extra, mirrored = metadata.extra
        names = metadata.attrs[len(inner_attrs) :]
        item_count = len(children) - len(names)
        values = children[:item_count]
        attributes = dict(zip(names, children[item_count:], strict=True))
        for name, value in metadata.static.items():
            attributes[name] = unshared(value)
        by_key = dict(zip(metadata.keys or (), values, strict=False))
        for name in mirrored:
            attributes[name] = by_key[name]
        inner = Metadata(metadata.keys, inner_attrs, order=metadata.order, extra=inner_extra)
        return (values, inner), attributes


class SubclassNode(_ContainerNode[object, bool]):
    """A subclass of a built-in container, whose own node `items` handles the items."""

    def __init__(self, items: AnyNode, static: tuple[str, ...] = ()) -> None:
        super().__init__(items.cls, static, mutable=items.mutable)
        self.items = items
        self.may_be_own_dict = isinstance(items, DictNode) and self.attributes.has_dict

    def flatten(
        self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[ContainerExtra[bool]]:
        is_linked = self.may_be_own_dict and is_own_dict(obj)
        attributes = {} if is_linked else self.attributes.read(obj)
        items = self.items.flatten(obj, purpose, holds_arrays)
        for name in items[1].attrs:
            attributes.pop(name, None)
        return self.add_attributes(items, attributes, is_linked, purpose, holds_arrays)

    def unflatten(self, metadata: Metadata[ContainerExtra[bool]], children: Children) -> object:
        (values, inner), attributes = self.take_attributes(metadata, children)
        obj = self.items.unflatten(inner, values)
        if attributes and not can_take_attributes(obj):
            raise Fault(
                "an OrderedDict with attributes",
                f"this torch cannot trace setting {list(attributes)} on it, so they would be lost. "
                "Pass dict(state) to go without them, or leave out fullgraph=True.",
            )
        if metadata.extra[0]:
            object.__setattr__(obj, "__dict__", obj)
        self.attributes.write(obj, attributes)
        return obj

    def accepts(self, other: type, purpose: Purpose) -> bool:
        return self.items.accepts(other, purpose)

    def align(
        self,
        expected: Flat[ContainerExtra[bool]],
        found: Flat[ContainerExtra[bool]],
        position: int,
    ) -> Children:
        if not issubclass(self.cls, (set, frozenset)):
            return self.items.align(expected, found, position)
        children = super().align(expected, found, position)
        wanted, _ = self.take_attributes(expected[1], expected[0])
        actual, _ = self.take_attributes(found[1], children)
        members = self.items.align(wanted, actual, position)
        return [*members, *children[len(members) :]]


class WrapperNode(_ContainerNode[Collection[object], Store]):
    """A hand-written `Mapping`, `Sequence` or `Set`, which keeps its items in attributes."""

    def __init__(self, cls: type, static: tuple[str, ...] = ()) -> None:
        mutable = issubclass(cls, (MutableMapping, MutableSequence, MutableSet))
        super().__init__(cls, static, mutable=mutable)

    def flatten(
        self, obj: Collection[object], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[ContainerExtra[Store]]:
        return self.flatten_attributes(obj, self.attributes.read(obj), purpose, holds_arrays)

    def flatten_attributes(
        self,
        obj: Collection[object],
        attributes: dict[str, object],
        purpose: Purpose,
        holds_arrays: HoldsArrays,
    ) -> Flat[ContainerExtra[Store]]:
        name = _find_store(obj, attributes)
        if name is None:
            items = _take_items(obj, attributes, holds_arrays)
            return self.add_attributes(items, attributes, (None, None, {}), purpose, holds_arrays)
        store = attributes.pop(name)
        kind = type(store).__name__
        values, inner = _STORES[kind].flatten(store, purpose, holds_arrays)
        key_lists = {}
        if isinstance(obj, Mapping):
            keys = list(obj)
            if inner.keys is None:
                inner = Metadata(tuple(keys), extra=inner.extra)
            # A list of the keys only records their order, which is no part of the structure.
            for other, value in list(attributes.items()):
                if (type(value) is list or type(value) is tuple) and same(list(value), keys):
                    key_lists[other] = attributes.pop(other)
        own = (name, kind, key_lists)
        return self.add_attributes((values, inner), attributes, own, purpose, holds_arrays)

    def unflatten(
        self, metadata: Metadata[ContainerExtra[Store]], children: Children
    ) -> Collection[object]:
        (values, inner), attributes = self.take_attributes(metadata, children)
        name, kind, key_lists = metadata.extra[0]
        if name is None:
            attributes.update(zip(inner.attrs, values, strict=True))
        else:
            attributes[name] = _STORES[kind].unflatten(inner, values)
        for other, keys in key_lists.items():
            attributes[other] = unshared(keys)
        obj = object.__new__(self.cls)
        self.attributes.write(obj, attributes)
        return obj


def _find_store(obj: Collection[object], attributes: dict[str, object]) -> str | None:
    """The attribute that is a built-in container of exactly the items."""
    names = [
        name
        for name, value in attributes.items()
        if type(value) in _STORE_TYPES and isinstance(value, Collection) and _is_store(obj, value)
    ]
    # A mapping's list of keys can pass for its values, so a dict goes first.
    keyed = [name for name in names if isinstance(attributes[name], Mapping)]
    return next(iter(keyed + names), None)


def _is_store(obj: Collection[object], store: Collection[object]) -> bool:
    if len(store) != len(obj):
        return False
    if isinstance(store, Mapping):
        return isinstance(obj, Mapping) and all(
            key in store and identical(store[key], obj[key]) for key in obj
        )
    return all(identical(kept, item) for kept, item in zip(store, _items(obj), strict=False))


def _items(obj: Collection[object]) -> Iterable[object]:
    return obj.values() if isinstance(obj, Mapping) else obj


def _take_items(
    obj: Collection[object], attributes: dict[str, object], holds_arrays: HoldsArrays
) -> Flat[None]:
    """Without one store, the children are the attributes that are the items or hold arrays."""
    names = [name for name in sorted(attributes) if holds_arrays(attributes[name])]
    if len(obj) <= len(attributes):
        items = list(_items(obj))
        is_attribute, is_item = one_of(list(attributes.values())), one_of(items)
        if all(is_attribute(item) for item in items):
            names = [name for name in sorted(attributes) if is_item(attributes[name])]
    if len(obj) and not names:
        raise cannot_rebuild(type(obj), "its items are not stored in its attributes")
    return [attributes.pop(name) for name in names], Metadata(attrs=tuple(names))
