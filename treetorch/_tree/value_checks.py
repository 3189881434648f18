"""Refusing a tensor for its values, also in traced code, where they are not known yet."""

import contextlib

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from .errors import Fault, TreeError
from .paths import parse_path
from .structure import Structure, count_leaves, leaf_paths
from .torch_private import all_true, assert_later

# The verb and the path of a leaf, as text. A graph raises its errors when the calls that would
# add those have long returned, so they are passed down while it is traced. Otherwise it is None.
TracedPlace = tuple[str, str] | None


def traced_places(verb: str, structure: Structure) -> list[TracedPlace]:
    if not is_compiling():
        return [None] * count_leaves(structure)
    return [(verb, str(path)) for path in leaf_paths(structure)]


def require(flags: Tensor, problem: str, detail: str, place: TracedPlace) -> None:
    """Raise unless all `flags` are true: now, or else when the graph runs."""
    holds = all_true(flags)
    # Without a place, dynamo breaks its graph here, and Python raises with the path as usual.
    if place is None and (is_dynamo_compiling() or not is_compiling()):
        with contextlib.suppress(RuntimeError):  # a meta or fake tensor has no values to read
            if holds:
                return
            raise Fault(problem, detail)
    verb, path = place or ("treetorch", "")
    message = f"{verb}: {problem} at {path or 'the root'}: {detail}"
    # An exported program must run without treetorch, and an accelerator must not be waited for.
    if is_dynamo_compiling() and holds.is_cpu and not torch.compiler.is_exporting():
        holds = torch.ops.treetorch.raise_unless(holds, message, path)
    assert_later(holds, message)


def _raise_unless(holds: Tensor, message: str, path: str) -> Tensor:
    if not holds:
        raise TreeError(message, parse_path(path))
    return holds.clone()


_OPERATOR = "treetorch::raise_unless"
if not hasattr(torch.ops.treetorch, "raise_unless"):  # a reloader may import the package twice
    torch.library.define(_OPERATOR, "(Tensor holds, str message, str path) -> Tensor")
    torch.library.impl(_OPERATOR, "cpu", _raise_unless)
    torch.library.impl(_OPERATOR, "meta", lambda holds, *_: holds.clone())
