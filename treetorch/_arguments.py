"""Checks of arguments that several verbs share."""

import operator
from collections.abc import Iterable, Mapping
from typing import SupportsIndex, TypeVar

import torch

from ._tree.classes import ARRAY_TYPES
from ._tree.errors import BadArgument, brief
from ._tree.objects import is_object_array

T = TypeVar("T")


def integer(name: str, value: SupportsIndex, minimum: int | None = None) -> int:
    if type(value) is int and minimum is None:
        return value
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise BadArgument(TypeError, f"{name} must be an integer, got {brief(value)}.")
    number = operator.index(value)
    if minimum is not None and number < minimum:
        raise BadArgument(ValueError, f"{name} must be at least {minimum}, got {number}.")
    return number


def choice(name: str, value: object, options: tuple[object, ...]) -> None:
    if value not in options:
        raise BadArgument(ValueError, f"{name} must be one of {options}, got {value!r}.")


def inputs(trees: Iterable[T]) -> list[T]:
    """The trees to join, as a list that is not empty."""
    if type(trees) is not list:
        check_trees(trees)
        trees = list(trees)
    if not trees:
        raise BadArgument(ValueError, "the list of inputs is empty. Pass at least one.")
    return trees


def check_trees(trees: object) -> None:
    holds_trees = is_object_array(trees) and trees.ndim == 1
    is_one_tree = isinstance(trees, (Mapping, str, *ARRAY_TYPES)) and not holds_trees
    if is_one_tree or not isinstance(trees, Iterable):
        raise BadArgument(TypeError, f"expected a list of trees, got {brief(trees)}.")


def check_generator(generator: object) -> None:
    if generator is not None and not isinstance(generator, torch.Generator):
        raise BadArgument(
            TypeError, f"generator must be a torch.Generator, got {brief(generator)}."
        )


def usable_device(device: torch.device | str | int | None) -> torch.device | None:
    """Allocating there raises at once for a device that is missing, and fills in its index."""
    return None if device is None else torch.empty(0, device=device).device


def check_device(device: torch.device | str | int | None) -> None:
    """Check a device that is used later.

    To allocate on "cuda" now would give every rank a context on the first GPU.
    """
    if not (str(device) == "cuda" and torch.cuda.is_available()):
        usable_device(device)
