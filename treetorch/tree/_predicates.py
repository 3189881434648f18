"""The options that take a test of a value. A class there means `isinstance`, and is not called."""

from collections.abc import Callable
from types import UnionType
from typing import Any, get_origin

from .._tree.errors import BadArgument
from .._tree.structure import IsLeaf

Test = type | UnionType | tuple[type, ...] | Callable[[Any], object] | None


def is_class(test: object) -> bool:
    # `NDArray` and `list[int]` can be called too, but are no predicates.
    return isinstance(test, (type, tuple, UnionType)) or get_origin(test) is not None


def predicate(option: str, test: Any) -> Callable[[Any], Any]:
    if callable(test) and not is_class(test):
        return test  # type: ignore[no-any-return]
    try:
        isinstance(option, test)
    except TypeError:
        raise BadArgument(
            TypeError, f"{option} must be a plain class, several, or a predicate, got {test!r}."
        ) from None
    return lambda value: isinstance(value, test)


def leaf_test(is_leaf: Test) -> IsLeaf:
    return None if is_leaf is None else predicate("is_leaf", is_leaf)


def choice(option: str, test: Test, is_leaf: IsLeaf) -> tuple[Callable[[Any], object], IsLeaf]:
    """The test of a leaf, and the `is_leaf` for it: an instance of a class is tested whole."""
    is_chosen = predicate(option, test)
    if not is_class(test):
        return is_chosen, is_leaf
    return is_chosen, is_chosen if is_leaf is None else lambda x: is_chosen(x) or is_leaf(x)
