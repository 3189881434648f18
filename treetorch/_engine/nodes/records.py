"""Objects that are their attributes: dataclasses, attrs classes, slotted and plain objects."""

import functools
from collections.abc import Callable, Sequence
from itertools import repeat
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import Any

from torch.compiler import is_dynamo_compiling

from ..attributes import has_dict, read_attributes, slot_names, write_attributes
from ..contents import holds_arrays
from ..metadata import Metadata
from .base import TREE, Flat, Node
from .builtin import dict_columns, fill_dicts

_ATTRS_HASH_CACHE = "_attrs_cached_hash"


def cache_names(cls: type) -> tuple[str, ...]:
    """The cached properties. A rebuilt object has other data, so it must compute them anew."""
    return tuple(
        name
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, functools.cached_property)
    )


def is_child(name: str, value: Any, *, may_have_rows: bool) -> bool:
    """Whether an attribute that no field declares is data, rather than static."""
    if name.startswith("__"):
        return False
    # None is a child so that a gradient, which has it for an integer tensor, keeps the structure.
    return value is None or (may_have_rows and not name.startswith("_")) or holds_arrays(value)


def unshared(value: Any) -> Any:
    """Keep a rebuilt object from writing into the bookkeeping of its source."""
    return value.copy() if type(value) in (list, dict, set) else value


class RecordNode(Node):
    """A class whose children are the declared `fields`, or without those, all attributes."""

    def __init__(
        self,
        cls: Any,
        fields: tuple[str, ...] | None = None,
        static: tuple[str, ...] = (),
        *,
        mutable: bool = True,
    ) -> None:
        super().__init__(cls, mutable=mutable)
        slots = slot_names(cls)
        self.is_open = fields is None
        self.fields = slots if fields is None else fields
        self.static = static
        self.caches = (*cache_names(cls), _ATTRS_HASH_CACHE)
        self.caches_hash = _ATTRS_HASH_CACHE in slots or _caches_hash(cls)
        self.is_namespace = issubclass(cls, SimpleNamespace)
        # An `init=False` field reads its default from the class until it is assigned.
        self.defaults = {
            name: getattr(cls, name)
            for name in self.fields
            if hasattr(cls, name) and not hasattr(getattr(cls, name), "__get__")
        }
        # Most instances have their fields and nothing else. They share this one record.
        self.usual = Metadata(attrs=self.fields)
        is_simple = not (static or self.caches_hash or self.is_namespace)
        self.in_dict = is_simple and not slots and has_dict(cls)
        self.in_slots = is_simple and slots == self.fields and not has_dict(cls)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        if self.in_dict and not is_dynamo_compiling():
            attributes = obj.__dict__
            if tuple(attributes) == self.fields:
                return tuple(attributes.values()), self.usual
        return self.split(read_attributes(obj), view)

    def split(self, attributes: dict[str, Any], view: str, extra: Any = None) -> Flat:
        for name, default in self.defaults.items():
            attributes.setdefault(name, default)
        declared = [name for name in self.fields if name in attributes]
        others = sorted(name for name in attributes if name not in self.fields + self.caches)
        names, static = [], {}
        for name in declared + others:
            if self._is_child(name, attributes[name], view):
                names.append(name)
            else:
                static[name] = attributes[name]
        children = [attributes[name] for name in names]
        if tuple(names) == self.fields and not static and extra is None:
            return children, self.usual
        order = tuple(name for name in attributes if name in names or name in static)
        return children, Metadata(None, tuple(names), static, order, extra)

    def _is_child(self, name: str, value: Any, view: str) -> bool:
        if name in self.static:
            return False
        if name in self.fields or self.is_open:
            return not (name.startswith("__") and name.endswith("__"))
        return is_child(name, value, may_have_rows=view != TREE)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        obj = SimpleNamespace.__new__(self.cls) if self.is_namespace else object.__new__(self.cls)
        if metadata is self.usual and self.in_dict and not is_dynamo_compiling():
            obj.__dict__.update(zip(self.fields, children))  # noqa: B905 (strict= is slow)
            return obj
        write_attributes(obj, self.join(metadata, children))
        return obj

    def join(self, metadata: Metadata, children: Sequence[Any]) -> dict[str, Any]:
        attributes = dict(zip(metadata.attrs, children, strict=True))
        for name, value in metadata.static.items():
            attributes[name] = value if name in self.static else unshared(value)
        if metadata.order is not None:
            attributes = {name: attributes[name] for name in metadata.order}
        if self.caches_hash:
            attributes[_ATTRS_HASH_CACHE] = None
        return attributes

    def optree_functions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Closures, since `tree.map` over small records spends most of its time here."""
        general_flatten, general_unflatten = super().optree_functions()
        cls, fields, usual, new = self.cls, self.fields, self.usual, object.__new__
        if not self.in_dict or len(fields) < 2:
            return general_flatten, general_unflatten
        count, read, numbered = len(fields), itemgetter(*fields), tuple(enumerate(fields))

        def flatten(obj: Any) -> Any:
            attributes = obj.__dict__
            if len(attributes) == count:
                try:
                    return read(attributes), usual, fields
                except KeyError:
                    pass
            return general_flatten(obj)

        def unflatten(metadata: Metadata, children: Sequence[Any]) -> Any:
            if metadata is not usual:
                return general_unflatten(metadata, children)
            obj = new(cls)
            attributes = obj.__dict__
            for position, name in numbered:
                attributes[name] = children[position]
            return obj

        return flatten, unflatten

    def suits_optree(self, metadata: Metadata) -> bool:
        return True

    def open_copy(self, obj: Any) -> tuple[Any, dict[str, Any]] | None:
        if not (self.in_dict and tuple(obj.__dict__) == self.fields):
            return None
        copy = object.__new__(self.cls)
        attributes = copy.__dict__
        attributes.update(obj.__dict__)
        return copy, attributes

    def columns(self, objs: Sequence[Any], metadata: Metadata) -> list[Sequence[Any]] | None:
        if metadata.static:
            return None
        if self.in_dict and (self.is_open or metadata is self.usual):
            return dict_columns(list(map(vars, objs)), metadata.attrs)
        if self.in_slots and metadata is self.usual:
            try:
                return [list(map(attrgetter(name), objs)) for name in self.fields]
            except AttributeError:
                return None
        return None

    def unflatten_many(self, metadata: Metadata, columns: list[Sequence[Any]]) -> list[Any]:
        if not (self.in_dict and metadata is self.usual):
            return super().unflatten_many(metadata, columns)
        objs = list(map(object.__new__, repeat(self.cls, len(columns[0]))))
        fill_dicts(list(map(vars, objs)), self.fields, columns)
        return objs


def _caches_hash(cls: type) -> bool:
    code = getattr(cls.__hash__, "__code__", None)
    return code is not None and _ATTRS_HASH_CACHE in code.co_names
