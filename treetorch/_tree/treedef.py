"""A structure as users see it."""

import pickle

from .metadata import POSITIONAL, Metadata
from .paths import Attr, printable
from .registry import record_of
from .structure import (
    Structure,
    branch_of,
    children_of,
    class_of,
    count_leaves,
    keys_of,
    metadata_of,
)

_State = tuple[type | None, Metadata[object], list["TreeDef"]]


class TreeDef:
    """A tree without its leaves, as `tt.tree.flatten` returns it.

    It can be compared, hashed and pickled, and passed into or out of a compiled function.
    """

    __slots__ = ("_structure", "num_leaves")

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self.num_leaves = count_leaves(structure)
        """The number of leaves."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeDef) and _equal(self._structure, other._structure)

    def __hash__(self) -> int:
        return _hash(self._structure)

    def __repr__(self) -> str:
        return f"TreeDef({_sketch(self._structure)})"

    def __getstate__(self) -> _State:
        # By class, so that it loads in a process that has not met the class yet.
        own = self._structure
        metadata = POSITIONAL if own is None else metadata_of(own)
        return class_of(own), metadata, [TreeDef(child) for child in children_of(own)]

    def __setstate__(self, state: _State) -> None:
        TreeDef.__init__(self, _restored(*state))


def structure_in(treedef: TreeDef) -> Structure:
    return treedef._structure


def _restored(cls: type | None, metadata: Metadata[object], children: list[TreeDef]) -> Structure:
    if cls is None:
        return None
    record = record_of(cls)
    if record.node is None:
        raise pickle.UnpicklingError(
            f"{cls.__name__} was a node when this was saved. Register it as then, and load again."
        )
    return branch_of(record, metadata, [child._structure for child in children])


def _equal(first: Structure, second: Structure) -> bool:
    if first is None or second is None:
        return first is second
    left, right = children_of(first), children_of(second)
    return (
        class_of(first) is class_of(second)
        and metadata_of(first) == metadata_of(second)
        and len(left) == len(right)
        and all(_equal(a, b) for a, b in zip(left, right, strict=True))
    )


def _hash(structure: Structure) -> int:
    if structure is None:
        return 0
    return hash((class_of(structure), metadata_of(structure), *map(_hash, children_of(structure))))


def _sketch(structure: Structure) -> str:
    if structure is None:
        return "*"
    cls, metadata = structure[1].cls, metadata_of(structure)
    if cls is type(None):
        return "None"
    parts = []
    for key, child in zip(keys_of(structure), children_of(structure), strict=True):
        if isinstance(key, Attr):
            parts.append(f"{printable(key)}={_sketch(child)}")
        elif metadata.keys is None:
            parts.append(_sketch(child))
        else:
            parts.append(f"{key!r}: {_sketch(child)}")
    parts += [f"{printable(name)}={value!r}" for name, value in metadata.static.items()]
    return f"{cls.__name__}({', '.join(parts)})"
