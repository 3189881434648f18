"""Copies of the Python values in columns and object arrays, so that a result owns its memory."""

import datetime
import decimal
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from .._tree.builds import are_scalars, flatten, unflatten
from .._tree.classes import ARRAY_TYPES, SCALAR_TYPES, is_foreign_array
from .._tree.conversion import Conversion
from .._tree.errors import Fault
from .._tree.graph import Graph
from .._tree.objects import can_duplicate, entries_of, is_object_array, set_entries

T = TypeVar("T")

_IMMUTABLE = (np.number, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)


def is_copied(cls: type) -> bool:
    return issubclass(cls, ARRAY_TYPES) or (is_foreign_array(cls) and hasattr(cls, "copy"))


def copy_array(array: Any) -> Any:
    if isinstance(array, Tensor):
        return array.clone()
    return array.copy("K") if isinstance(array, np.ndarray) else array.copy()


class Copy(Conversion):
    """Copies the arrays, and the objects that hold them. All else is passed along."""

    copies = True

    def wants(self, cls: type) -> bool:
        return is_copied(cls)

    def enters(self, leaf: object) -> bool:
        if is_copied(type(leaf)):
            return is_object_array(leaf)
        return self.affects(leaf) and can_duplicate(type(leaf))

    def convert(self, leaf: object) -> object:
        return copy_array(leaf) if is_copied(type(leaf)) else leaf


def own_entries(selected: T, *, strict: bool = False) -> T:
    """Give a new column or object array copies of its entries. Any other value stays as it is.

    An entry that cannot be rebuilt stays too, unless it is `strict`.
    """
    if isinstance(selected, list):
        if not are_scalars(selected):
            selected[:] = _copies(selected, strict)
    elif is_object_array(selected) and not are_scalars(entries := entries_of(selected)):
        set_entries(selected, _copies(entries, strict))
    return selected


def _is_immutable(cls: type) -> bool:
    return cls in SCALAR_TYPES or issubclass(cls, _IMMUTABLE)


def _copies(entries: list[object], strict: bool) -> list[object]:
    if all(map(_is_immutable, set(map(type, entries)))):  # as the times of a table are
        return entries
    objects: Graph | None = None  # one for all entries, which may refer to the same large thing

    def copy_leaf(leaf: object) -> object:
        nonlocal objects
        if type(leaf) is Tensor or (type(leaf) is np.ndarray and not is_object_array(leaf)):
            return copy_array(leaf)
        if _is_immutable(type(leaf)):
            return leaf
        if objects is None:
            objects = Graph(Copy(), in_place=False)
        return objects.run(leaf)

    def copy_entry(entry: object) -> object:
        if type(entry) is Tensor:
            return entry.clone()
        if type(entry) is list and are_scalars(entry):
            return entry.copy()
        try:
            leaves, structure = flatten(entry)
            return unflatten(structure, [copy_leaf(leaf) for leaf in leaves])
        except Fault:
            if strict:
                raise
            return entry

    return [copy_entry(entry) for entry in entries]
