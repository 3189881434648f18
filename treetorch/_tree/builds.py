"""The functions of the walk, each of which runs in the build that suits its call."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from torch.compiler import is_dynamo_compiling

from . import walk as interpreted
from .structure import Structure

F = TypeVar("F", bound=Callable[..., object])


def compiled_module(name: str) -> ModuleType | None:
    """An extension of ours, unless they are turned off or were not built."""
    if os.environ.get("TREETORCH_PURE", "") not in ("", "0"):
        return None
    # They count on the GIL, and to import one would turn it back on in a free-threaded Python.
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:  # it was installed without a compiler
        return None


_eager = compiled_module(f"{__package__}.compiled_walk") or interpreted

COMPILED = _eager is not interpreted
"""Whether the extensions are in use. `TREETORCH_PURE=1` in the environment turns them off."""


def _in_both_builds(function: F, traced: Callable[..., object] | None = None) -> F:
    eager, in_graph = getattr(_eager, function.__name__), traced or function

    def call(*args: object) -> object:
        return in_graph(*args) if is_dynamo_compiling() else eager(*args)

    return cast(F, call)


flatten = _in_both_builds(interpreted.flatten)
flatten_many = _in_both_builds(interpreted.flatten_many)
flatten_up_to = _in_both_builds(interpreted.flatten_up_to)
spread_prefix = _in_both_builds(interpreted.spread_prefix)
unflatten = _in_both_builds(interpreted.unflatten)
unflatten_many = _in_both_builds(interpreted.unflatten_many)
# Traced code takes no ids, so it cannot tell that nothing is shared.
flatten_unshared = _in_both_builds(interpreted.flatten_unshared, lambda tree, needs_graph: None)
convert_distinct = _in_both_builds(interpreted.convert_distinct)
stays = _in_both_builds(interpreted.stays)
are_scalars = _in_both_builds(interpreted.are_scalars)


def unflatten_in_a_loop() -> Callable[[Structure, list[Any]], Any]:
    """`unflatten`, with the build chosen once. Choosing takes as long as building a small tree."""
    return interpreted.unflatten if is_dynamo_compiling() else _eager.unflatten
