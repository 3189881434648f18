"""The fields and classes for which the user has said how they are joined."""

import contextvars
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from .._arrays.copying import own_entries
from .._arrays.numbers import is_number_list
from .._padding.option import PadOption
from .._padding.spec import Padding
from .._tree.classes import ARRAY_TYPES, package_of
from .._tree.column import Column
from .._tree.errors import BadArgument, brief
from .._tree.names import by_name, listed_names
from .._tree.structure import Group, Structure
from .._tree.torch_private import COLLATE_FUNCTIONS

Join = Callable[[list[Any]], object]

_BUILT_IN = (Tensor, np.ndarray, (np.bool_, np.number, np.object_), float, int, str, bytes)
# The entries of torch's map that no user has replaced so far. `collate` does their work itself.
_TORCH_OWN = {
    key: function
    for key, function in COLLATE_FUNCTIONS.items()
    if key in _BUILT_IN and package_of(function) == "torch"
}
# The classes whose functions in torch's map are running. Such a function may call `collate`.
_under_way: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("keys", default=())


class Rules:
    """A name comes before a class in `using`, and that before one in torch's map."""

    def __init__(self, ragged: object, using: object, pad: PadOption) -> None:
        if not (using is None or isinstance(using, Mapping)):
            raise BadArgument(
                TypeError, f"using must map names or classes to functions, got {brief(using)}."
            )
        self.columns = {} if is_flag(ragged) else listed_names("ragged", ragged)
        self.named: dict[Hashable, Join] = {}
        self.by_class: dict[Any, Join] = {}
        for key, join in (using or {}).items():
            if not callable(join):
                raise BadArgument(TypeError, f"using[{key!r}] is {brief(join)}, not a function.")
            (self.by_class if isinstance(key, type) else self.named)[key] = join
        padded = [n for n in pad if pad[n] is not None] if isinstance(pad, Mapping) else []
        self.names = {**self.columns, **self.named}
        twice = [n for n in self.named if n in self.columns] + [
            n for n in padded if n in self.names
        ]
        if twice:
            raise BadArgument(
                ValueError, f"name {twice[0]!r} in one of pad, ragged and using only."
            )
        self.from_torch: dict[Any, Join] = {
            key: functools.partial(_as_torch_calls, key) for key in added_to_torch_map()
        }

    def takes_whole(self, values: Group) -> bool:
        return bool(_by_class(self.by_class, values) or _by_class(self.from_torch, values))

    def for_leaves(
        self, structure: Structure, groups: list[Group], paddings: list[Padding | None]
    ) -> list[Join | None]:
        columns = by_name("ragged", self.columns, structure)
        named = by_name("using", self.named, structure)
        return [
            _whole if is_column else join or self._for_class(values, padding)
            for values, padding, is_column, join in zip(
                groups, paddings, columns, named, strict=True
            )
        ]

    def _for_class(self, values: Group, padding: Padding | None) -> Join | None:
        join = _by_class(self.by_class, values)
        if join is not None or not self.from_torch:
            return join
        first = values[0]
        is_padded = padding is not None and (
            isinstance(first, ARRAY_TYPES) or (type(first) is list and is_number_list(first))
        )
        return None if is_padded else _by_class(self.from_torch, values)


def is_flag(ragged: object) -> bool:
    return ragged is None or isinstance(ragged, (int, np.bool_))


def added_to_torch_map() -> list[object]:
    """The classes that the user has given a function there, or another one than torch's."""
    if COLLATE_FUNCTIONS == _TORCH_OWN:
        return []
    # tensordict adds its classes on import, which must not change what they collate to.
    added = [
        key
        for key, function in COLLATE_FUNCTIONS.items()
        if function is not _TORCH_OWN.get(key) and package_of(function) != "tensordict"
    ]
    if Tensor in added and Tensor not in _under_way.get() and np.ndarray in COLLATE_FUNCTIONS:
        added.append(np.ndarray)  # torch's function for those ends in that for tensors
    return [key for key in added if key not in _under_way.get()]


def _by_class(joins: dict[Any, Join], values: Group) -> Join | None:
    """The function for the nearest base of any value's class.

    All values count, so that a gap in the first sample hides no function.
    """
    for cls, value in dict(zip(map(type, values), values, strict=True)).items() if joins else ():
        for key in (*cls.__mro__, *joins):
            if key in joins and isinstance(value, key):
                return joins[key]
    return None


def _whole(values: Group) -> Column[object]:
    return own_entries(Column(values))


def _as_torch_calls(key: object, values: Group) -> object:
    token = _under_way.set((*_under_way.get(), key))
    try:
        return COLLATE_FUNCTIONS[key](values, collate_fn_map=COLLATE_FUNCTIONS)
    finally:
        _under_way.reset(token)
