"""The interface of a node kind."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import Fault, brief, differs, how_to_register
from ..metadata import Metadata, same

# Why a tree is taken apart. Most nodes do not care; those that know about rows do.
TREE = "tree"  # leaf by leaf: mapping keys are sorted, as in JAX
ROWS = "rows"  # rows are selected or joined along the first dimension
RESHAPE = "reshape"  # any other row operation

Flat = tuple[Sequence[Any], Metadata]


class Node(abc.ABC):
    """How the instances of one class come apart and go back together."""

    def __init__(self, cls: Any, *, mutable: bool) -> None:
        self.cls = cls
        self.mutable = mutable

    @abc.abstractmethod
    def flatten(self, obj: Any, view: str = TREE) -> Flat: ...

    @abc.abstractmethod
    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any: ...

    def optree_functions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The flatten and unflatten to register with optree."""

        def flatten(obj: Any) -> Any:
            children, metadata = self.flatten(obj)
            return children, metadata, tuple(metadata.path_keys(len(children)))

        return flatten, self.unflatten

    def suits_optree(self, metadata: Metadata) -> bool:
        """Whether optree alone handles every instance of this shape as this node does."""
        return False

    def open_copy(self, obj: Any) -> tuple[Any, dict[str, Any]] | None:
        """A copy of `obj` and the dict in which it keeps exactly its children, if it has one."""
        return None

    def columns(self, objs: Sequence[Any], metadata: Metadata) -> list[Sequence[Any]] | None:
        """Each child across `objs`, all of this class, or None to go through `align`."""
        return None

    def unflatten_many(self, metadata: Metadata, columns: list[Sequence[Any]]) -> list[Any]:
        """One object for each row of `columns`, of which there is at least one."""
        return [self.unflatten(metadata, children) for children in zip(*columns, strict=True)]

    def accepts(self, other: "Node | None", view: str) -> bool:
        """Whether an object of the `other` node may stand opposite one of this."""
        return other is not None and other.cls is self.cls

    def align(self, expected: Flat, found: Flat, position: int) -> Sequence[Any]:
        """The children of input number `position`, in the order of the first input's."""
        (model, wanted), (children, actual) = expected, found
        if wanted is not actual:
            children = _match_names(wanted, actual, children, position)
            _check_static(wanted.static, actual.static, position)
        if len(children) != len(model):
            raise differs(
                position,
                f"length {len(children)} against {len(model)}. Give all inputs the same length; "
                "collate also takes pad=... for lists of numbers, and ragged=True.",
            )
        return children


def cannot_rebuild(cls: type, reason: str) -> Fault:
    return Fault(f"cannot rebuild {cls.__name__}", f"{reason}. {how_to_register(cls)}")


def _match_names(
    wanted: Metadata, actual: Metadata, children: Sequence[Any], position: int
) -> Sequence[Any]:
    split = len(children) - len(actual.attrs)
    items, attributes = children[:split], children[split:]
    if wanted.keys is not None or actual.keys is not None:
        items = _reorder("key", wanted.keys or (), actual.keys or (), items, position)
    return [*items, *_reorder("attribute", wanted.attrs, actual.attrs, attributes, position)]


def _reorder(
    noun: str, wanted: Sequence[Any], actual: Sequence[Any], values: Sequence[Any], position: int
) -> Sequence[Any]:
    if same(wanted, actual):
        return values
    by_name = dict(zip(actual, values, strict=False))
    _check_names(noun, dict.fromkeys(wanted), by_name, position)
    return [by_name[name] for name in wanted]


def _check_names(noun: str, wanted: dict[Any, Any], actual: dict[Any, Any], position: int) -> None:
    for names, others, verb in ((actual, wanted, "has the extra"), (wanted, actual, "lacks the")):
        for name in names:
            if name not in others:
                raise differs(
                    position, f"it {verb} {noun} {name!r}. Give all inputs the same {noun}s."
                )


def _check_static(wanted: dict[str, Any], actual: dict[str, Any], position: int) -> None:
    _check_names("attribute", wanted, actual, position)
    for name, value in wanted.items():
        if not same(value, actual[name]):
            raise differs(
                position,
                f"static {name!r} is {brief(actual[name])} against {brief(value)}. "
                "What is static must be equal; make it a field or a child if it varies.",
            )
