"""Looking into arbitrary objects."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from torch import Tensor

from .._tree.classes import ATOM_TYPES, is_standard, package_of
from .._tree.errors import verb
from .._tree.nodes.base import TREE
from .._tree.record import OPEN, SEALED, Record, Role
from .._tree.registry import record_of
from .._tree.search import Search

T = TypeVar("T")

_MAX_PROPERTY_CHAIN = 16


@verb
def get_tensors(object_: object) -> list[Tensor]:
    """The distinct tensors reachable from `object_`, in a stable order.

    It goes through nodes, modules, instance and class attributes, and then properties. A property
    that raises is skipped, and so are those of an object made by a property of its own class.
    Iterators are not consumed.

    Examples:
        >>> len(tt.utils.get_tensors({"model": torch.nn.Linear(2, 2), "x": torch.ones(2)}))
        3
    """
    collector = _Collector()
    collector.finds(object_)
    while collector.owners:
        owner, chain = collector.owners.popleft()
        collector.chain = (*chain, type(owner))
        for value in _properties(owner):
            collector.finds(value)
    return collector.tensors


class _Collector(Search):
    """A search that notes each tensor, and goes on."""

    def __init__(self) -> None:
        super().__init__(record_of)
        self.holds_arrays = Search(record_of).finds
        self.tensors: list[Tensor] = []
        # The objects whose properties are still to be read, with the classes that led to them.
        self.owners: deque[tuple[object, tuple[type, ...]]] = deque()
        self.chain: tuple[type, ...] = ()

    def role(self, record: Record) -> Role:
        return SEALED if issubclass(record.cls, ATOM_TYPES) else OPEN

    def parts(self, obj: object, record: Record) -> Iterable[object]:
        if isinstance(obj, Tensor):
            self.tensors.append(obj)
            return ()
        if isinstance(obj, np.ndarray):
            return self.stored_parts(obj, record)
        if record.cls not in self.chain and len(self.chain) < _MAX_PROPERTY_CHAIN:
            self.owners.append((obj, self.chain))
        in_order: list[object] = []
        if record.node is not None:
            with contextlib.suppress(Exception):  # its attributes are searched all the same
                children, metadata = record.node.flatten(obj, TREE, self.holds_arrays)
                in_order += [*children, *(metadata.keys or ())]
        return [*in_order, *self.stored_parts(obj, record), *_class_members(obj)]


def _class_members(obj: object) -> Iterator[object]:
    for base in type(obj).__mro__:
        if not is_standard(base):
            yield from (member for name, member in vars(base).items() if name[:2] != "__")


def _properties(obj: object) -> list[object]:
    values = []
    for member in _class_members(obj):
        # Those of tensordict, such as `data`, make new aliases of the entries.
        if isinstance(member, property) and package_of(member.fget) != "tensordict":
            with contextlib.suppress(Exception):
                values.append(member.__get__(obj))
    return values


def is_namedtuple(object_: object) -> bool:
    """Whether `object_` is an instance of a named tuple class."""
    return isinstance(object_, tuple) and hasattr(type(object_), "_asdict")


def identity(x: T) -> T:
    """Return `x`. Unlike a lambda, it can be pickled for a DataLoader worker."""
    return x
