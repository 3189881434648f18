"""`to` and `to_`."""

import functools
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from .._engine.classes import ATOM_TYPES
from .._engine.contents import DATA, SEALED, holds_arrays
from .._engine.errors import Fault, reports_paths
from .._engine.registry import role_of
from .._engine.rewrite import Rewriter
from .move_modules import move_modules
from .target import Target

T = TypeVar("T")


@reports_paths
def to(tree: T, /, *args: Any, floating_only: bool = False, **kwargs: Any) -> T:
    """Move or cast every tensor in `tree`. Takes the arguments of `Tensor.to`.

    Nodes are rebuilt and the input is untouched. A tensor that appears twice stays shared.
    Modules move in place, and an optimizer's state follows its parameters. Any other object is
    moved by its own `to` method, or else has its attributes moved in place.

    Args:
        tree: Any tree.
        floating_only: Apply the dtype to floating tensors alone, so that ids and masks survive
            mixed precision. The device applies to all.

    Examples:
        >>> batch = {"x": torch.zeros(2), "ids": torch.arange(2), "name": "a"}
        >>> tt.to(batch, "cpu", torch.bfloat16, floating_only=True)
        {'x': tensor([0., 0.], dtype=torch.bfloat16), 'ids': tensor([0, 1]), 'name': 'a'}
    """
    return _Mover(tree, Target(args, kwargs, floating_only)).run(in_place=False)  # type: ignore[no-any-return]


@reports_paths
def to_(tree: T, /, *args: Any, floating_only: bool = False, **kwargs: Any) -> T:
    """`to` in place: every mutable node keeps its identity, and immutable ones are rebuilt.

    Cycles through mutable nodes are fine. If it fails, the tree is left as it was.

    Examples:
        >>> state = {"hidden": [torch.zeros(1)]}
        >>> tt.to_(state, torch.float64) is state, state["hidden"][0].dtype
        (True, torch.float64)
    """
    return _Mover(tree, Target(args, kwargs, floating_only)).run(in_place=True)  # type: ignore[no-any-return]


class _Mover:
    def __init__(self, tree: Any, target: Target) -> None:
        self.tree = tree
        self.target = target
        self.modules: list[nn.Module] = []
        self.optimizers: list[Optimizer] = []

    def run(self, *, in_place: bool) -> Any:
        # Modules go last, because moving them cannot be undone.
        finish = functools.partial(move_modules, self.modules, self.optimizers, self.target)
        rule = None if is_dynamo_compiling() else self.target.rule()
        return Rewriter(self.move, rule, in_place=in_place).run(self.tree, finish)

    def move(self, rewriter: Rewriter, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf if self.moves_with_module(leaf) else self.target.move(leaf)
        if isinstance(leaf, nn.Module):
            self.modules.append(leaf)
        elif isinstance(leaf, Optimizer):
            self.optimizers.append(leaf)
        elif _moves_itself(type(leaf)):
            return self.call_own_method(leaf)
        elif _is_entered(leaf):
            rewriter.enter(leaf, _has_something_to_move)
        return leaf

    def call_own_method(self, leaf: Any) -> Any:
        if self.target.floating_only and self.target.dtype is not None:
            name = type(leaf).__name__
            raise Fault(
                f"{name}.to does not know floating_only",
                f"it may cast integers too. Call tt.register({name}), or move it separately.",
            )
        result = leaf.to(*self.target.args, **self.target.kwargs)
        return leaf if result is None else result

    def moves_with_module(self, tensor: Tensor) -> bool:
        """A copy of a module's parameter would be cut off from the module."""
        if not isinstance(tensor, nn.Parameter) or is_dynamo_compiling():
            return False
        return id(tensor) in self.module_parameters

    @functools.cached_property
    def module_parameters(self) -> set[int]:
        found: set[int] = set()

        def note(rewriter: Rewriter, leaf: Any) -> Any:
            if isinstance(leaf, nn.Module):
                found.update(map(id, leaf.parameters()))
            elif not _moves_itself(type(leaf)) and _is_entered(leaf):
                rewriter.enter(leaf, _has_something_to_move)
            return leaf

        Rewriter(note, in_place=True).run(self.tree)
        return found


def _moves_itself(cls: type) -> bool:
    return callable(getattr(cls, "to", None)) and not issubclass(cls, ATOM_TYPES)


def _role_in_move(cls: type) -> str:
    return DATA if _moves_itself(cls) else role_of(cls)


def _has_something_to_move(value: Any) -> bool:
    return holds_arrays(value, _role_in_move)


def _is_entered(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, Optimizer)) or role_of(type(leaf)) == SEALED:
        return False
    return _has_something_to_move(leaf)
