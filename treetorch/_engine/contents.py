"""Whether an object has arrays anywhere inside, be it a node or not."""

import functools
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from types import MappingProxyType, SimpleNamespace
from typing import Any

from torch.compiler import is_dynamo_compiling

from .attributes import read_attributes
from .classes import ARRAY_TYPES, ATOM_TYPES, SCALAR_TYPES, TORCH_STATE_TYPES, is_standard
from .column import Column
from .torch_private import constant_when_compiled

DATA, SEALED, OPEN = "data", "sealed", "open"

_MAPPINGS = (dict, MappingProxyType)
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_OPEN_STANDARD_TYPES = (*_MAPPINGS, *_COLLECTIONS, ChainMap, UserDict, UserList, SimpleNamespace)


@functools.cache
def _role(cls: type) -> str:
    if issubclass(cls, ATOM_TYPES):
        return SEALED
    # `__array__` finds data frames and foreign arrays, whose buffers are not attributes.
    if issubclass(cls, (*ARRAY_TYPES, *TORCH_STATE_TYPES, Column)) or hasattr(cls, "__array__"):
        return DATA
    if cls is type(None) or (is_standard(cls) and not issubclass(cls, _OPEN_STANDARD_TYPES)):
        return SEALED
    return OPEN


@constant_when_compiled
def role_of(cls: type) -> str:
    """`DATA` for arrays and their like, `SEALED` for what is never entered, or else `OPEN`."""
    return _role(cls)


def holds_arrays(obj: Any, role: Callable[[type], str] = role_of) -> bool:
    """Whether `obj` is `DATA`, or reaches some through items and attributes."""
    pending = [obj]
    seen = set()
    while pending:
        value = pending.pop()
        kind = role(type(value))
        if kind == DATA:
            return True
        if kind == SEALED:
            continue
        if is_dynamo_compiling():  # taking an id would tie the graph to this one object
            pending.extend(_parts(value))
        elif id(value) not in seen:
            seen.add(id(value))
            parts = _parts(value)
            if not SCALAR_TYPES.issuperset(map(type, parts)):
                pending.extend(parts)
    return False


def _parts(obj: Any) -> Iterable[Any]:
    if type(obj) in _COLLECTIONS:
        return obj  # type: ignore[no-any-return]
    parts = list(read_attributes(obj).values())
    if isinstance(obj, _MAPPINGS):
        parts += [*obj.keys(), *obj.values()]
    elif isinstance(obj, _COLLECTIONS):
        parts += list(obj)
    return parts
