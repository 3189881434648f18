"""Looking into arbitrary objects."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

from torch import Tensor

from .._engine.attributes import read_attributes
from .._engine.classes import ARRAY_TYPES, ATOM_TYPES, is_standard, package_of
from .._engine.registry import node_of

T = TypeVar("T")

_MAX_PROPERTY_CHAIN = 16


def get_tensors(object_: Any) -> list[Tensor]:
    """The distinct tensors reachable from `object_`, in a stable order.

    It goes through nodes, modules, instance and class attributes, and then properties. A property
    that raises is skipped, and so are those of an object made by a property of its own class.
    Iterators are not consumed.

    Examples:
        >>> len(tt.utils.get_tensors({"model": torch.nn.Linear(2, 2), "x": torch.ones(2)}))
        3
    """
    tensors = []
    seen: dict[int, Any] = {}  # holds the objects, so that their ids are not reused
    # Each object comes with the classes whose properties led to it. Stored objects go first.
    stored: list[tuple[Any, tuple[type, ...]]] = [(object_, ())]
    owners: deque[tuple[Any, tuple[type, ...]]] = deque()
    while stored or owners:
        if not stored:
            owner, chain = owners.popleft()
            stored += [(value, (*chain, type(owner))) for value in _properties(owner)][::-1]
            continue
        obj, chain = stored.pop()
        if id(obj) in seen:
            continue
        seen[id(obj)] = obj
        if isinstance(obj, Tensor):
            tensors.append(obj)
        elif not isinstance(obj, ARRAY_TYPES + ATOM_TYPES):
            stored += [(part, chain) for part in _stored_parts(obj)][::-1]
            if type(obj) not in chain and len(chain) < _MAX_PROPERTY_CHAIN:
                owners.append((obj, chain))
    return tensors


def _class_members(obj: Any) -> Iterator[Any]:
    for base in type(obj).__mro__:
        if not is_standard(base):
            yield from (member for name, member in vars(base).items() if name[:2] != "__")


def _stored_parts(obj: Any) -> list[Any]:
    parts = []
    if (node := node_of(type(obj))) is not None:
        with contextlib.suppress(Exception):  # its attributes are searched all the same
            children, metadata = node.flatten(obj)
            parts += [*children, *(metadata.keys or ())]
    return [*parts, *read_attributes(obj).values(), *_class_members(obj)]


def _properties(obj: Any) -> list[Any]:
    values = []
    for member in _class_members(obj):
        # Those of tensordict, such as `data`, make new aliases of the entries.
        if isinstance(member, property) and package_of(member.fget) != "tensordict":
            with contextlib.suppress(Exception):
                values.append(member.__get__(obj))
    return values


def is_namedtuple(object_: Any) -> bool:
    """Whether `object_` is an instance of a named tuple class."""
    return isinstance(object_, tuple) and hasattr(type(object_), "_asdict")


def identity(x: T) -> T:
    """Return `x`. Unlike a lambda, it can be pickled for a DataLoader worker."""
    return x
