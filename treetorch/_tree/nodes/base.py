"""The interface of a node."""

import abc
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Final, Generic, Literal, TypeVar

from ..equality import same
from ..errors import Fault, contrast, differs
from ..metadata import POSITIONAL, Metadata

T = TypeVar("T")
E = TypeVar("E")

# Why a tree is taken apart. Most nodes do not care; those that know about rows do.
Purpose = Literal["tree", "rows", "reshape"]
TREE: Final = "tree"  # leaf by leaf: mapping keys are sorted, as in JAX
ROWS: Final = "rows"  # rows are selected or joined along the first dimension
RESHAPE: Final = "reshape"  # any other row operation

# Where the walk finds the children of a class. Under `CALL` it asks the node.
LEAF, NONE, TUPLE, LIST, DICT, FIELDS, SLOTS, CALL = range(8)

Children = Sequence[object]
Flat = tuple[Children, Metadata[E]]
HoldsArrays = Callable[[object], bool]


class Node(abc.ABC, Generic[T, E]):
    """How the instances of one class come apart and go back together. `E` is `Metadata.extra`.

    With a `kind` other than `CALL`, the walk itself handles each instance that has nothing but
    items under text keys or positions, or the attributes that `usual` names.
    """

    def __init__(self, cls: type[T], *, mutable: bool) -> None:
        self.cls = cls
        self.mutable = mutable
        self.kind = CALL
        self.usual = POSITIONAL

    @abc.abstractmethod
    def flatten(self, obj: T, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[E]: ...

    @abc.abstractmethod
    def unflatten(self, metadata: Metadata[E], children: Children) -> T: ...

    def flatten_to_convert(self, obj: T, holds_arrays: HoldsArrays) -> Flat[E]:
        """`flatten` for `to` and its like, which keep each value at its place in its tensor."""
        return self.flatten(obj, TREE, holds_arrays)

    def accepts(self, other: type, purpose: Purpose) -> bool:
        """Whether a node of the class `other` may stand opposite one of this."""
        return other is self.cls

    def restorer(self, obj: T) -> Callable[[], object] | None:
        """What gives `obj` back the state that it loses when a rebuilt one is written over it."""
        return None

    def align(self, expected: Flat[E], found: Flat[E], position: int) -> Children:
        """The children of input number `position`, in the order of the first input's."""
        (model, wanted), (children, actual) = expected, found
        if wanted is not actual:
            children = _match_names(wanted, actual, children, position)
            check_static(wanted.static, actual.static, position)
        if len(children) != len(model):
            raise differs(
                position,
                f"length {len(children)} against {len(model)}. Give all inputs the same length, or "
                "wrap a list with one entry a row in tt.Column. collate also takes pad=... for "
                "lists of numbers, and ragged=True.",
            )
        return children


AnyNode = Node[Any, Any]


def cannot_rebuild(cls: type, reason: str) -> Fault:
    return Fault(
        f"cannot rebuild {cls.__name__}",
        f"{reason}. Call tt.register({cls.__name__}, flatten, unflatten), where flatten(obj) "
        "returns (children, metadata) and unflatten(metadata, children) returns the object, "
        f"or tt.register_leaf({cls.__name__}) to pass it along whole.",
    )


def _match_names(
    wanted: Metadata[E], actual: Metadata[E], children: Children, position: int
) -> Children:
    item_count = len(children) - len(actual.attrs)
    items, attributes = children[:item_count], children[item_count:]
    if wanted.keys is not None or actual.keys is not None:
        items = _reorder("key", wanted.keys or (), actual.keys or (), items, position)
    return [*items, *_reorder("attribute", wanted.attrs, actual.attrs, attributes, position)]


def _reorder(
    noun: str,
    wanted: Sequence[Hashable],
    actual: Sequence[Hashable],
    values: Children,
    position: int,
) -> Children:
    if len(wanted) == len(actual) and all(map(same, wanted, actual)):
        return values
    by_name = dict(zip(actual, values, strict=False))
    _check_names(noun, dict.fromkeys(wanted), by_name, position)
    return [by_name[name] for name in wanted]


def _check_names(
    noun: str, wanted: Collection[Hashable], actual: Collection[Hashable], position: int
) -> None:
    for names, others, verb in ((actual, wanted, "has the extra"), (wanted, actual, "lacks the")):
        for name in names:
            if name not in others:
                raise differs(
                    position, f"it {verb} {noun} {name!r}. Give all inputs the same {noun}s."
                )


def check_static(wanted: dict[str, object], actual: dict[str, object], position: int) -> None:
    _check_names("attribute", wanted, actual, position)
    for name, value in wanted.items():
        if not same(value, actual[name]):
            raise differs(
                position,
                f"static {name!r} is {contrast(actual[name], value)}. "
                "What is static must be equal; make it a field or a child if it varies.",
            )
