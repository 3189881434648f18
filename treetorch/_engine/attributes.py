"""Raw access to an object's attributes, past its own `__getattr__` and `__setattr__`."""

from typing import Any

from torch.compiler import is_dynamo_compiling

from .classes import slot_owners
from .torch_private import constant_when_compiled


@constant_when_compiled
def slot_names(cls: type) -> tuple[str, ...]:
    return tuple(slot_owners(cls))


@constant_when_compiled
def has_dict(cls: type) -> bool:
    return any("__dict__" in vars(base) for base in cls.__mro__)


def read_attributes(obj: Any) -> dict[str, Any]:
    """A new dict of the slots that are set, then of all that is in `__dict__`."""
    cls = type(obj)
    read = getattr if is_dynamo_compiling() else object.__getattribute__
    attributes = {}
    for name in slot_names(cls):
        try:
            attributes[name] = read(obj, name)
        except AttributeError:
            continue
    if has_dict(cls):
        attributes.update(obj.__dict__)
    return attributes


def write_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    slots = slot_names(type(obj))
    for name, value in attributes.items():
        # Dynamo does not follow writes to the `__dict__` of every kind of object.
        if name in slots or is_dynamo_compiling():
            object.__setattr__(obj, name, value)
        else:
            obj.__dict__[name] = value
