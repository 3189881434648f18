"""Refusing leaves that hide arrays, which an operation would leave out without a word."""

from .classes import ARRAY_TYPES, TORCH_STATE_TYPES
from .errors import Fault
from .record import SEALED, Record, Role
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
            name = type(leaf).__name__
            raise Fault(
                f"{name} hides arrays",
                f"it is not a node, so they would be left out. Call tt.register({name}) to include "
                f"them, or tt.register_leaf({name}) to pass it along whole.",
            )
