"""`to` and `to_`."""

from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from .._tree.classes import ATOM_TYPES
from .._tree.conversion import Conversion, TensorRule
from .._tree.errors import Fault, verb
from .._tree.graph import Graph
from .._tree.hidden import HiddenArrays
from .._tree.record import DATA, Record, Role
from .._tree.tracing import Memo
from .modules import move_modules
from .pipeline import convert_tree
from .target import Target

T = TypeVar("T")


@verb
def to(tree: T, /, *args: object, floating_only: bool = False, **kwargs: object) -> T:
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
    return convert_tree(tree, _Move(tree, Target(args, kwargs, floating_only)))


@verb
def to_(tree: T, /, *args: object, floating_only: bool = False, **kwargs: object) -> T:
    """`to` in place: every mutable node keeps its identity, and immutable ones are rebuilt.

    Cycles through mutable nodes are fine. If it fails, the tree is left as it was.

    Examples:
        >>> state = {"hidden": [torch.zeros(1)]}
        >>> tt.to_(state, torch.float64) is state, state["hidden"][0].dtype
        (True, torch.float64)
    """
    return Graph(_Move(tree, Target(args, kwargs, floating_only)), in_place=True).run(tree)


class _Movable(HiddenArrays):
    """A search for anything that `to` acts on."""

    def role(self, record: Record) -> Role:
        return DATA if _moves_itself(record.cls) else super().role(record)


class _IntoPlainObjects(Conversion):
    """Reaches all that `to` reaches."""

    movable: _Movable | None = None  # most trees have no use for it

    def enters(self, leaf: object) -> bool:
        if isinstance(leaf, (Tensor, np.ndarray, Optimizer)) or _moves_itself(type(leaf)):
            return False
        return self.affects(leaf)

    def affects(self, attribute: object) -> bool:
        if self.movable is None:
            self.movable = _Movable()
        return self.movable.finds(attribute)


class _Move(_IntoPlainObjects):
    def __init__(self, tree: object, target: Target) -> None:
        self.tree = tree
        self.target = target
        self.modules: list[nn.Module] = []
        self.optimizers: list[Optimizer] = []
        self.in_modules: Memo[bool] | None = None

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return leaf if self._moves_with_module(leaf) else self.target.move(leaf)
        if isinstance(leaf, nn.Module):
            self.modules.append(leaf)
        elif isinstance(leaf, Optimizer):
            self.optimizers.append(leaf)
        elif _moves_itself(type(leaf)):
            return self._call_own_method(leaf)
        return leaf

    def rule(self) -> TensorRule:
        return self.target.rule()

    def finish(self) -> None:
        if self.modules or self.optimizers:
            move_modules(self.modules, self.optimizers, self.target)

    def _call_own_method(self, leaf: Any) -> object:
        if self.target.floating_only and self.target.dtype is not None:
            name = type(leaf).__name__
            raise Fault(
                f"{name}.to does not know floating_only",
                f"it may cast integers too. Call tt.register({name}), or move it separately.",
            )
        result = leaf.to(*self.target.args, **self.target.kwargs)
        return leaf if result is None else result

    def _moves_with_module(self, tensor: Tensor) -> bool:
        """A copy of a module's parameter would be cut off from the module."""
        if not isinstance(tensor, nn.Parameter):
            return False
        if self.in_modules is None:
            self.in_modules = Memo()
            Graph(_NoteParameters(self.in_modules), in_place=True).run(self.tree)
        return self.in_modules.get(tensor, False)


class _NoteParameters(_IntoPlainObjects):
    """Changes nothing."""

    def __init__(self, noted: Memo[bool]) -> None:
        self.noted = noted

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, nn.Module):
            for parameter in leaf.parameters():
                self.noted.put(parameter, True)
        return leaf


def _moves_itself(cls: type) -> bool:
    return callable(getattr(cls, "to", None)) and not issubclass(cls, ATOM_TYPES)
