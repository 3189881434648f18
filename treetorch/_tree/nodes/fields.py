"""Objects that are their attributes: dataclasses, attrs classes, slotted and plain objects."""

import inspect
from collections.abc import Hashable
from types import SimpleNamespace
from typing import TypeVar

from ..metadata import Metadata
from ..objects import Attributes
from .base import CALL, FIELDS, SLOTS, TREE, Children, Flat, HoldsArrays, Node, Purpose

T = TypeVar("T")
E = TypeVar("E")

_ATTRS_HASH_CACHE = "_attrs_cached_hash"


def cache_names(cls: type) -> tuple[str, ...]:
    """The cached properties. A rebuilt object has other data, so it must compute them anew."""
    names = []
    for base in cls.__mro__:
        members = vars(base)
        names += [name for name, member in members.items() if _is_cached_property(member)]
        if "__attrs_attrs__" in members and "__getattr__" in members:
            # attrs turns them into slots, which its `__getattr__` fills.
            fields = [field.name for field in members["__attrs_attrs__"]]
            names += [name for name in members.get("__slots__", ()) if name not in fields]
    return tuple(names)


def _is_cached_property(member: object) -> bool:
    """Whether it is the `cached_property` of functools, or that of Django, Werkzeug or others."""
    return any(base.__name__ == "cached_property" for base in type(member).__mro__)


def is_child(name: str, value: object, holds_arrays: HoldsArrays, *, may_have_rows: bool) -> bool:
    """Whether an attribute that no field declares is data, rather than static."""
    if name.startswith("__"):
        return False
    # None is a child so that a gradient, which has it for an integer tensor, keeps the structure.
    return value is None or (may_have_rows and not name.startswith("_")) or holds_arrays(value)


def unshared(value: object) -> object:
    """Keep a rebuilt object from writing into the bookkeeping of its source."""
    if type(value) is list or type(value) is dict or type(value) is set:
        return value.copy()
    return value


class AttributesNode(Node[T, E]):
    """A class whose children are the declared `fields`, or without those, all attributes."""

    def __init__(
        self, cls: type, fields: tuple[str, ...] | None, static: tuple[str, ...], *, mutable: bool
    ) -> None:
        super().__init__(cls, mutable=mutable)
        self.attributes = Attributes(cls)
        self.is_open = fields is None
        self.fields = self.attributes.slots if fields is None else fields
        self.static = static
        self.declared = frozenset(self.fields)
        self.caches = (*cache_names(cls), _ATTRS_HASH_CACHE)
        # An `init=False` field reads its default from the class until it is assigned.
        self.defaults = {
            name: getattr(cls, name)
            for name in self.fields
            if hasattr(cls, name) and not hasattr(getattr(cls, name), "__get__")
        }

    def flatten_attributes(
        self, attributes: dict[str, object], extra: E, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[E]:
        for name, default in self.defaults.items():
            attributes.setdefault(name, default)
        declared = [name for name in self.fields if name in attributes]
        others = [n for n in sorted(attributes) if not (n in self.declared or n in self.caches)]
        children, static = {}, {}
        for name in declared + others:
            if self.is_child(name, attributes[name], purpose, holds_arrays):
                children[name] = attributes[name]
            else:
                static[name] = attributes[name]
        order = tuple([name for name in attributes if name in children or name in static])
        return list(children.values()), Metadata(None, tuple(children), static, order, extra)

    def is_child(
        self, name: str, value: object, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> bool:
        if name in self.static:
            return False
        if self.is_open:
            return not _is_dunder(name)
        return name in self.declared or is_child(
            name, value, holds_arrays, may_have_rows=purpose != TREE
        )

    def attributes_of(self, metadata: Metadata[E], children: Children) -> dict[str, object]:
        """Undo `flatten_attributes`."""
        attributes: dict[Hashable, object] = dict(zip(metadata.attrs, children, strict=True))
        for name, value in metadata.static.items():
            attributes[name] = value if name in self.static else unshared(value)
        return {str(name): attributes[name] for name in metadata.order or attributes}


class FieldsNode(AttributesNode[object, None]):
    """A class whose attributes are all of its state."""

    def __init__(
        self, cls: type, fields: tuple[str, ...] | None, static: tuple[str, ...], *, mutable: bool
    ) -> None:
        super().__init__(cls, fields, static, mutable=mutable)
        self.caches_hash = _ATTRS_HASH_CACHE in self.attributes.slots or _caches_hash(cls)
        self.is_namespace = issubclass(cls, SimpleNamespace)
        self.usual = Metadata(attrs=self.fields)
        self.kind = self._find_kind()

    def _find_kind(self) -> int:
        if self.static or self.caches_hash or self.is_namespace:
            return CALL
        if not self.attributes.slots:
            members = [inspect.getattr_static(self.cls, name, None) for name in self.fields]
            is_plain = self.attributes.has_dict and not any(map(inspect.isdatadescriptor, members))
            return FIELDS if is_plain else CALL
        lookups = ("__getattr__", "__getattribute__")
        is_plain = not (
            self.attributes.has_dict
            or any(map(_is_dunder, self.fields))
            or any(name in vars(base) for base in self.cls.__mro__[:-1] for name in lookups)
        )
        return SLOTS if is_plain and self.declared == set(self.attributes.slots) else CALL

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[None]:
        attributes = self.attributes.read(obj)
        children, metadata = self.flatten_attributes(attributes, None, purpose, holds_arrays)
        is_usual = metadata.attrs == self.fields and not metadata.static
        return children, self.usual if is_usual else metadata

    def unflatten(self, metadata: Metadata[None], children: Children) -> object:
        attributes = self.attributes_of(metadata, children)
        if self.caches_hash:
            attributes[_ATTRS_HASH_CACHE] = None
        obj = (SimpleNamespace if self.is_namespace else object).__new__(self.cls)
        self.attributes.write(obj, attributes)
        return obj


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _caches_hash(cls: type) -> bool:
    code = getattr(cls.__hash__, "__code__", None)
    return code is not None and _ATTRS_HASH_CACHE in code.co_names
