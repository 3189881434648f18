"""Mappings, sequences and sets that have attributes beside their items."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet, Sequence
from types import MappingProxyType
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..attributes import has_dict, read_attributes, write_attributes
from ..contents import holds_arrays
from ..metadata import Metadata, identical, same
from .base import TREE, Flat, Node, cannot_rebuild
from .builtin import DequeNode, DictNode, ListNode, SetNode, TupleNode
from .records import cache_names, is_child, unshared

# What a hand-written container may keep its items in, by name so that metadata stays plain data.
_STORES: dict[str, Node] = {
    node.cls.__name__: node
    for node in (
        *map(DictNode, (dict, OrderedDict, defaultdict, MappingProxyType)),
        *map(SetNode, (set, frozenset)),
        ListNode(list),
        TupleNode(tuple),
        DequeNode(deque),
    )
}
_STORE_TYPES = tuple(node.cls for node in _STORES.values())


class _ContainerNode(Node):
    """Adds the attributes of a container to its items."""

    def __init__(self, cls: type, static: tuple[str, ...], *, mutable: bool) -> None:
        super().__init__(cls, mutable=mutable)
        self.static = static
        self.caches = cache_names(cls)

    def add_attributes(self, items: Flat, attributes: dict[str, Any], view: str, own: Any) -> Flat:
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
                name, value, may_have_rows=view != TREE and isinstance(value, list)
            ):
                names.append(name)
                children.append(value)
            else:
                static[name] = value
        extra = (own, inner.attrs, inner.extra, tuple(mirrored))
        return children, Metadata(inner.keys, tuple(names), static, inner.order, extra)

    def take_attributes(
        self, metadata: Metadata, children: Sequence[Any]
    ) -> tuple[Flat, dict[str, Any]]:
        """Undo `add_attributes`."""
        _, inner_attrs, inner_extra, mirrored = metadata.extra
        names = metadata.attrs[len(inner_attrs) :]
        split = len(children) - len(names)
        values = children[:split]
        attributes = dict(zip(names, children[split:], strict=True))
        for name, value in metadata.static.items():
            attributes[name] = unshared(value)
        by_key = dict(zip(metadata.keys or (), values, strict=False))
        for name in mirrored:
            attributes[name] = by_key[name]
        inner = Metadata(metadata.keys, inner_attrs, order=metadata.order, extra=inner_extra)
        return (values, inner), attributes


class SubclassNode(_ContainerNode):
    """A subclass of a built-in container, whose own node `items` handles the items."""

    def __init__(self, items: Node, static: tuple[str, ...] = ()) -> None:
        super().__init__(items.cls, static, mutable=items.mutable)
        self.items = items
        self.may_be_own_dict = isinstance(items, DictNode) and has_dict(items.cls)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        is_own_dict = self.may_be_own_dict and obj.__dict__ is obj  # the usual AttrDict
        is_unreadable = self.cls is OrderedDict and is_dynamo_compiling()
        attributes = {} if is_own_dict or is_unreadable else read_attributes(obj)
        items = self.items.flatten(obj, view)
        for name in items[1].attrs:
            attributes.pop(name, None)
        return self.add_attributes(items, attributes, view, is_own_dict)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        (values, inner), attributes = self.take_attributes(metadata, children)
        obj = self.items.unflatten(inner, values)
        if metadata.extra[0]:
            object.__setattr__(obj, "__dict__", obj)
        write_attributes(obj, attributes)
        return obj

    def accepts(self, other: Node | None, view: str) -> bool:
        return self.items.accepts(other, view)

    def align(self, expected: Flat, found: Flat, position: int) -> Sequence[Any]:
        if self.cls is OrderedDict:  # the `_metadata` of a state dict is no part of its structure
            found = found[0], Metadata(found[1].keys, found[1].attrs, expected[1].static)
        children = super().align(expected, found, position)
        if not isinstance(self.items, SetNode):
            return children
        (wanted, _), (actual, _) = (
            self.take_attributes(expected[1], expected[0]),
            self.take_attributes(found[1], children),
        )
        members = self.items.align(wanted, actual, position)
        return [*members, *children[len(members) :]]


class WrapperNode(_ContainerNode):
    """A hand-written `Mapping`, `Sequence` or `Set`, which keeps its items in attributes."""

    def __init__(self, cls: type, static: tuple[str, ...] = ()) -> None:
        mutable = issubclass(cls, (MutableMapping, MutableSequence, MutableSet))
        super().__init__(cls, static, mutable=mutable)
        self.is_mapping = issubclass(cls, Mapping)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        return self.split(obj, read_attributes(obj), view)

    def split(self, obj: Any, attributes: dict[str, Any], view: str) -> Flat:
        name = self._find_store(obj, attributes)
        if name is None:
            items = self._items_in_attributes(obj, attributes)
            return self.add_attributes(items, attributes, view, (None, None, {}))
        store = attributes.pop(name)
        kind = type(store).__name__
        values, inner = _STORES[kind].flatten(store, view)
        key_lists = {}
        if self.is_mapping:
            keys = list(obj)
            if inner.keys is None:
                inner = Metadata(tuple(keys), extra=inner.extra)
            # A list of the keys only records their order, which is no part of the structure.
            for other, value in list(attributes.items()):
                if type(value) in (list, tuple) and same(list(value), keys):
                    key_lists[other] = attributes.pop(other)
        return self.add_attributes((values, inner), attributes, view, (name, kind, key_lists))

    def _find_store(self, obj: Any, attributes: dict[str, Any]) -> str | None:
        """The attribute that is a built-in container of exactly the items."""
        names = [
            name
            for name, value in attributes.items()
            if type(value) in _STORE_TYPES and self._is_store(obj, value)
        ]
        # A mapping's list of keys can pass for its values, so a dict goes first.
        keyed = [name for name in names if isinstance(attributes[name], Mapping)]
        return next(iter(keyed + names), None)

    def _is_store(self, obj: Any, store: Any) -> bool:
        if len(store) != len(obj):
            return False
        if isinstance(store, Mapping):
            return self.is_mapping and all(
                key in store and identical(store[key], obj[key]) for key in obj
            )
        return all(
            identical(kept, item) for kept, item in zip(store, self._items(obj), strict=False)
        )

    def _items(self, obj: Any) -> Any:
        return obj.values() if self.is_mapping else obj

    def _items_in_attributes(self, obj: Any, attributes: dict[str, Any]) -> Flat:
        """Without one store, the children are the attributes that are the items or hold arrays."""
        names = [name for name in sorted(attributes) if holds_arrays(attributes[name])]
        if len(obj) <= len(attributes):
            items = list(self._items(obj))
            if all(any(item is value for value in attributes.values()) for item in items):
                names = [n for n in sorted(attributes) if any(attributes[n] is i for i in items)]
        if len(obj) and not names:
            raise cannot_rebuild(self.cls, "its items are not stored in its attributes")
        return [attributes.pop(name) for name in names], Metadata(attrs=tuple(names))

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        (values, inner), attributes = self.take_attributes(metadata, children)
        name, kind, key_lists = metadata.extra[0]
        if name is None:
            attributes.update(zip(inner.attrs, values, strict=True))
        else:
            attributes[name] = _STORES[kind].unflatten(inner, values)
        for other, keys in key_lists.items():
            attributes[other] = unshared(keys)
        obj = object.__new__(self.cls)
        write_attributes(obj, attributes)
        return obj
