"""Raw access to an object's attributes, past its own `__getattr__` and `__setattr__`."""

from .classes import slot_owners
from .tracing import read_dict, read_slot, write_to_dict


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
