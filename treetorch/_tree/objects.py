"""Leaves that hold other values: object arrays, and plain objects."""

import copy
import itertools
from collections.abc import Iterable
from typing import Any, TypeGuard, TypeVar

import numpy as np
from torch.compiler import is_dynamo_compiling

from .attributes import Attributes
from .classes import NumPyArray, native_base
from .errors import Fault

T = TypeVar("T")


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
