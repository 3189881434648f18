"""Checks of arguments that several verbs share."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._engine.classes import ARRAY_TYPES
from .._engine.errors import brief


def integer(verb: str, name: str, value: Any, minimum: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{verb}: {name} must be an integer, got {brief(value)}.")
    if minimum is not None and value < minimum:
        raise ValueError(f"{verb}: {name} must be at least {minimum}, got {value}.")
    return operator.index(value)


def choice(verb: str, name: str, value: Any, options: tuple[Any, ...]) -> None:
    if value not in options:
        raise ValueError(f"{verb}: {name} must be one of {options}, got {value!r}.")


def inputs(verb: str, trees: Iterable[Any]) -> list[Any]:
    """The trees to join, as a list that is not empty."""
    if type(trees) is not list:
        if isinstance(trees, (Mapping, str, *ARRAY_TYPES)) or not isinstance(trees, Iterable):
            raise TypeError(f"{verb}: expected a list of trees, got {brief(trees)}.")
        trees = list(trees)
    if not trees:
        raise ValueError(f"{verb}: the list of inputs is empty. Pass at least one.")
    return trees


def check_generator(verb: str, generator: Any) -> None:
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"{verb}: generator must be a torch.Generator, got {brief(generator)}.")


def usable_device(device: Any) -> torch.device | None:
    """Allocating there raises at once for a device that is missing, and fills in its index."""
    return None if device is None else torch.empty(0, device=device).device
