"""Finding what leaves hide, and refusing those whose arrays would be left out without a word."""

from collections.abc import Callable

from .classes import (
    ARRAY_TYPES,
    LAZY_ADVICE,
    TABLE_ADVICE,
    TORCH_STATE_TYPES,
    derives_from,
    is_foreign_array,
    is_table_part,
)
from .errors import Fault
from .record import DATA, OPEN, SEALED, Record, Role
from .registry import record_of
from .search import Search

_IN_PLAIN_SIGHT = (*ARRAY_TYPES, *TORCH_STATE_TYPES)


class HiddenArrays(Search):
    """A search that stays out of the classes that the user declared leaves."""

    # Nearly every call of a verb makes one, and this way no Python code runs.
    __init__ = object.__init__
    record_of = staticmethod(record_of)

    def role(self, record: Record) -> Role:
        return SEALED if record.is_declared_leaf else record.role

    def are_in(self, leaf: object) -> bool:
        """An array hides nothing, and a module or an optimizer is passed along whole."""
        return not isinstance(leaf, _IN_PLAIN_SIGHT) and self.finds(leaf)

    def refuse(self, leaf: object) -> None:
        if self.are_in(leaf):
            raise Fault(
                f"{type(leaf).__name__} hides arrays",
                f"it is not a node, so they would be left out. {self.advice(leaf)}",
            )

    def advice(self, leaf: object) -> str:
        name = type(leaf).__name__
        if is_table_part(type(leaf)):
            return TABLE_ADVICE
        if _is_lazy_class(type(leaf)):
            return LAZY_ADVICE
        if is_foreign_array(type(leaf)):
            return (
                "Convert it with np.asarray, give a loader a tt.data.Lazy of it, or say how it "
                f"comes apart: tt.register({name}, flatten, unflatten)."
            )
        calls = " and ".join(map(_registration, self._classes_to_register(leaf)))
        return (
            f"Call {calls} to include them, "
            f"or tt.register_leaf({name}) if they are not meant to take part."
        )

    def _classes_to_register(self, leaf: object) -> list[type]:
        """The class of `leaf`, and the other plain classes between it and the arrays."""
        found, seen = [leaf], {id(leaf)}
        for obj in found:
            record = record_of(type(obj))
            for part in self.stored_parts(obj, record) if record.role == OPEN else ():
                if id(part) not in seen and self.are_in(part):
                    seen.add(id(part))
                    found.append(part)
        return [cls for cls in dict.fromkeys(map(type, found)) if record_of(cls).node is None]


def _is_lazy_class(cls: type) -> bool:
    return derives_from(cls, "treetorch", "Lazy")  # it is defined in a later layer


def _registration(cls: type) -> str:
    # A class with its own way to be copied is more than its attributes.
    needs_functions = is_foreign_array(cls) or hasattr(cls, "__copy__")
    return f"tt.register({cls.__name__}{', flatten, unflatten' * needs_functions})"


class Reach(HiddenArrays):
    """A search for the `wanted` classes alone, which looks into columns and object arrays."""

    def __init__(self, wanted: Callable[[type], bool]) -> None:
        self.wanted = wanted

    def role(self, record: Record) -> Role:
        if self.wanted(record.cls):
            return DATA
        role = SEALED if issubclass(record.cls, TORCH_STATE_TYPES) else super().role(record)
        if role != DATA:
            return role
        # What the source of a `Lazy` holds is not its rows, so no conversion may change or copy it.
        return SEALED if _is_lazy_class(record.cls) else OPEN
