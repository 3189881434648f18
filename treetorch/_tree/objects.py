"""Reading and copying what a leaf holds: a plain object's attributes, an object array's entries."""

import copy
import itertools
from collections.abc import Iterable
from typing import Any, TypeGuard, TypeVar

import numpy as np
from torch.compiler import is_dynamo_compiling

from .classes import NumPyArray, native_base, slot_owners
from .errors import Fault
from .tracing import read_dict, read_slot, write_to_dict

T = TypeVar("T")


class Attributes:
    """Where the instances of one class keep their attributes."""

    __slots__ = ("has_dict", "slots")

    def __init__(self, cls: type) -> None:
        self.slots = tuple(slot_owners(cls))
        self.has_dict = any("__dict__" in vars(base) for base in cls.__mro__)

    def read(self, obj: object) -> dict[str, object]:
        """A new dict of the slots that are set, then of all that is in `__dict__`."""
        attributes = {}
        for name in self.slots:
            try:
                attributes[name] = read_slot(obj, name)
            except AttributeError:
                continue
        if self.has_dict:
            attributes.update(read_dict(obj))
        return attributes

    def write(self, obj: object, attributes: dict[str, object]) -> None:
        others = dict(attributes)
        for name in self.slots:
            if name in others:
                object.__setattr__(obj, name, others.pop(name))
        if others:
            write_to_dict(obj, others)

    def clear(self, obj: object) -> None:
        for name in self.read(obj):
            if name in self.slots:
                object.__delattr__(obj, name)
        if self.has_dict:
            dict.clear(obj.__dict__)


def is_object_array(value: object) -> TypeGuard[NumPyArray]:
    # Dynamo cannot read a dtype, and takes no object array.
    if not isinstance(value, np.ndarray) or is_dynamo_compiling():
        return False
    return value.dtype.hasobject and value.dtype.kind in "OV"


def entries_of(array: NumPyArray) -> list[object]:
    return [entry for field in _object_fields(array) for entry in field.ravel().tolist()]


def set_entries(array: NumPyArray, entries: Iterable[object]) -> None:
    remaining = iter(entries)
    for field in _object_fields(array):
        own = np.fromiter(itertools.islice(remaining, field.size), object, field.size)
        field[...] = own.reshape(field.shape)


def _object_fields(array: Any) -> list[NumPyArray]:
    array = np.asarray(array)
    if array.dtype.names:
        return [field for name in array.dtype.names for field in _object_fields(array[name])]
    return [array] if array.dtype == object else []


def can_duplicate(cls: type) -> bool:
    """A copy of an object with a finaliser would release its resource twice."""
    return hasattr(cls, "__copy__") or (native_base(cls) is object and not hasattr(cls, "__del__"))


def duplicate(obj: T, attributes: Attributes) -> T:
    """A shallow copy. Pickling's hooks are passed by, since they may leave state out."""
    cls = type(obj)
    twin = obj
    if hasattr(cls, "__copy__"):
        twin = copy.copy(obj)
    elif can_duplicate(cls):
        twin = object.__new__(cls)
        attributes.write(twin, attributes.read(obj))
    if twin is obj:
        raise Fault(
            f"cannot copy {cls.__name__}",
            "converting it would change the input. Give it a __copy__ that makes a new object.",
        )
    return twin
