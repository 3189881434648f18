"""What is known of one class, as data."""

from collections import UserString
from collections.abc import Sequence
from typing import Final, Literal

import torch

from . import inference
from .classes import ARRAY_TYPES, ATOM_TYPES, TORCH_STATE_TYPES, is_foreign_array, is_standard
from .column import Column
from .metadata import POSITIONAL
from .nodes.base import LEAF, AnyNode, Purpose
from .objects import Attributes

# What an instance is to a search for arrays.
Role = Literal["data", "sealed", "open"]
DATA: Final = "data"  # an array, or its like
SEALED: Final = "sealed"  # never looked into
OPEN: Final = "open"

# The classes of the standard library whose attributes are the user's own.
_ATTRIBUTE_BAGS = (("argparse", "Namespace"), ("optparse", "Values"))
# To Python these are sequences, but nobody means them as one entry a row.
_SINGLE_VALUES = (str, bytes, bytearray, memoryview, UserString, torch.Size)


class Record:
    """A class, its `node` (None for a leaf), and what the walk and the search need of them.

    Both builds of the walk share the records, so they are plain objects that dynamo can read.
    """

    __slots__ = (
        *("attributes", "cls", "entries", "has_own_setattr", "is_declared"),
        *("is_sequence", "items", "kind", "node", "role", "usual"),
    )

    def __init__(
        self, cls: type, node: AnyNode | None, entries: tuple[object, ...], *, is_declared: bool
    ) -> None:
        self.cls = cls
        self.node = node
        self.entries = entries  # those of optree and torch that it was made from
        self.is_declared = is_declared  # by a user, and not inferred
        self.kind = LEAF if node is None else node.kind
        self.usual = POSITIONAL if node is None else node.usual
        self.has_own_setattr = any("__setattr__" in vars(base) for base in cls.__mro__[:-1])
        self.role = _role(cls, node)
        self.is_sequence = issubclass(cls, Sequence) and not issubclass(cls, _SINGLE_VALUES)
        self.attributes = Attributes(cls)
        self.items = inference.items_node(cls)

    @property
    def is_declared_leaf(self) -> bool:
        return self.is_declared and self.node is None

    def accepts(self, other: "Record", purpose: Purpose) -> bool:
        """Whether an object of `other` may stand opposite a node of this class."""
        return (
            self.node is not None
            and other.node is not None
            and self.node.accepts(other.cls, purpose)
        )


def _role(cls: type, node: AnyNode | None) -> Role:
    if cls is type(None) or issubclass(cls, ATOM_TYPES):
        return SEALED
    if issubclass(cls, (*ARRAY_TYPES, *TORCH_STATE_TYPES, Column)) or is_foreign_array(cls):
        return DATA
    is_sealed = is_standard(cls) and (cls.__module__, cls.__name__) not in _ATTRIBUTE_BAGS
    return SEALED if node is None and is_sealed else OPEN
