"""The few things that dynamo cannot trace, each with what takes its place under `torch.compile`."""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from .torch_private import attribute_as_given, constant_when_compiled

V = TypeVar("V")

CAN_TRACE = torch.__version__ >= "2.13.0.dev0"
_CAN_SET_ON_ORDERED_DICT = torch.__version__ < "2.14.0.dev0"


def refuse_tracing() -> None:
    """Raise in traced code.

    This torch's dynamo would fail somewhere inside, with no hint of why.
    """
    if is_dynamo_compiling():
        _raise_while_tracing()


@constant_when_compiled
def _raise_while_tracing() -> None:
    raise RuntimeError(
        f"torch.compile needs torch 2.13 or newer to trace treetorch, not {torch.__version__}. "
        "Upgrade, or call treetorch outside the compiled function."
    )


class Memo(Generic[V]):
    """A value for each object, by identity. It keeps the objects, so that no id is reused.

    Under dynamo it remembers nothing: an id would tie the graph to that one object.
    """

    __slots__ = ("_entries", "_remembers")

    def __init__(self) -> None:
        self._entries: dict[int, tuple[V, object]] = {}
        self._remembers = not is_dynamo_compiling()

    def get(self, obj: object, default: V) -> V:
        entry = self._entries.get(id(obj)) if self._remembers else None
        return default if entry is None else entry[0]

    def put(self, obj: object, value: V) -> None:
        if self._remembers:
            self._entries[id(obj)] = (value, obj)


def identical(first: object, second: object) -> bool:
    """`is`. Dynamo keeps no identity for tuples and lists, so there it goes by their items."""
    if is_dynamo_compiling() and type(first) in (list, tuple):
        return _identical_items(first, second)
    return first is second


def _identical_items(first: Any, second: Any) -> bool:
    return type(first) is type(second) and (
        len(first) == len(second)
        and all(identical(left, right) for left, right in zip(first, second, strict=True))
    )


def one_of(objects: list[object]) -> Callable[[object], bool]:
    """A test of whether a value is one of these very objects."""
    if is_dynamo_compiling():
        return lambda value: any(value is obj for obj in objects)
    ids = set(map(id, objects))
    return lambda value: id(value) in ids


def inherited(base: type, name: str, obj: object) -> Callable[..., Any]:
    """The method that `obj` has from the built-in `base`. Dynamo cannot get past an override."""
    method: Callable[..., Any] = (
        getattr(obj, name) if is_dynamo_compiling() else getattr(base, name).__get__(obj)
    )
    return method


def read_slot(obj: object, name: str) -> object:
    return getattr(obj, name) if is_dynamo_compiling() else object.__getattribute__(obj, name)


def can_take_attributes(obj: object) -> bool:
    return _CAN_SET_ON_ORDERED_DICT or type(obj) is not OrderedDict or not is_dynamo_compiling()


def write_to_dict(obj: object, attributes: dict[str, object]) -> None:
    if not is_dynamo_compiling():
        dict.update(obj.__dict__, attributes)
        return
    # Dynamo does not follow writes to the `__dict__` of every kind of object.
    for name, value in attributes.items():
        object.__setattr__(obj, name, value)


def read_dict(obj: object) -> dict[str, object]:
    # Not every release of dynamo can read the `__dict__` of an OrderedDict.
    if not (is_dynamo_compiling() and type(obj) is OrderedDict):
        return obj.__dict__
    given, written = attribute_as_given(obj, "__dict__", {})
    return {**given, **{name: getattr(obj, name) for name in written}}


def is_own_dict(obj: object) -> bool:
    """Whether a dict is its own `__dict__`, as the usual AttrDict is. Dynamo forgets that."""
    found = attribute_as_given(obj, "__dict__", None)[0] if is_dynamo_compiling() else obj.__dict__
    return found is obj


def maxlen_of(queue: deque[object]) -> int | None:
    """Dynamo takes it to be None in every input."""
    if not is_dynamo_compiling():
        return queue.maxlen
    maxlen, _ = attribute_as_given(queue, "maxlen", queue.maxlen)
    # Dynamo makes a symbol of a number that changes between calls, and `index` undoes that.
    return None if maxlen is None else operator.index(maxlen)
