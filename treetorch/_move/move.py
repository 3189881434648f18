"""`to` and `to_`."""

import copy
import functools
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._arrays.copying import Copy, copy_array, is_copied
from .._arrays.lazy import Lazy, not_in_memory
from .._tree.classes import ARRAY_TYPES, TORCH_STATE_TYPES
from .._tree.conversion import Conversion, TensorRule
from .._tree.errors import verb
from .._tree.graph import Graph, convert_tree
from .._tree.hidden import Reach
from .._tree.objects import entries_of, is_object_array
from .._tree.tracing import Memo
from .modules import check_module, move_modules
from .own_methods import LeftBehind, call_own_to, has_method, private_copy
from .target import Target

T = TypeVar("T")


@verb
def to(tree: T, /, *args: object, floating_only: bool = False, **kwargs: object) -> T:
    """Move or cast every tensor in `tree`. Takes the arguments of `Tensor.to`.

    Nodes are rebuilt and the input is untouched. A tensor that appears twice stays shared.
    Modules move in place, and an optimizer's state follows its parameters. Any other object is
    moved by its own `to` method, or else has its attributes moved in place. With `copy=True`,
    all of these are copied first, and so are NumPy arrays.

    Floats round. An integer that the dtype cannot hold, or a complex tensor that it would make
    real, is an error.

    Args:
        tree: Any tree.
        floating_only: Apply the dtype to floating tensors alone, so that ids and masks survive
            mixed precision. The device applies to all.

    Examples:
        >>> batch = {"x": torch.zeros(2), "ids": torch.arange(2), "name": "a"}
        >>> tt.to(batch, "cpu", torch.bfloat16, floating_only=True)
        {'x': tensor([0., 0.], dtype=torch.bfloat16), 'ids': tensor([0, 1]), 'name': 'a'}
    """
    target = Target(args, kwargs, floating_only)
    return convert_tree(tree, (_MoveCopies if target.copies else _Move)(tree, target))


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


def to_leaving_input(tree: T, device: torch.device) -> T:
    """`to`, on copies of whatever it would change in place."""
    return convert_tree(tree, _MoveCopies(tree, Target((device,), {}, floating_only=False)))


def _is_movable(cls: type) -> bool:
    """A `Lazy` counts, so that it is found and refused."""
    return issubclass(cls, (Optimizer, Lazy)) or has_method(cls, "to")


class _IntoPlainObjects(Conversion):
    """Reaches all that `to` reaches."""

    def wants(self, cls: type) -> bool:
        return _is_movable(cls)

    def enters(self, leaf: object) -> bool:
        if isinstance(leaf, ARRAY_TYPES):
            return is_object_array(leaf) and self.affects(entries_of(leaf))
        return not _is_movable(type(leaf)) and self.affects(leaf)


class _Move(_IntoPlainObjects):
    def __init__(self, tree: object, target: Target) -> None:
        self.tree = tree
        self.target = target
        self.modules: list[nn.Module] = []
        self.optimizers: list[Optimizer] = []
        self.moved_themselves: list[object] = []
        self.in_modules: Memo[bool] | None = None

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            return leaf if self.moves_with_module(leaf) else self.target.move(leaf, self.place)
        if isinstance(leaf, nn.Module):
            check_module(leaf, self.target)
            self.modules.append(leaf)
        elif isinstance(leaf, Optimizer):
            self.optimizers.append(leaf)
        elif type(leaf) is Lazy:
            raise not_in_memory()
        elif has_method(type(leaf), "to"):
            leaf = call_own_to(leaf, self.target)
            self.moved_themselves.append(leaf)
        return leaf

    def rule(self) -> TensorRule:
        return self.target.rule()

    def finish(self) -> None:
        if self.moved_themselves:
            left_behind = LeftBehind(self.target, self.modules)
            graph = Graph(left_behind, in_place=False)
            for obj in self.moved_themselves:
                if left_behind.enters(obj):
                    graph.run(obj)
        if self.modules or self.optimizers:
            move_modules(self.modules, self.optimizers, self.target)

    def moves_with_module(self, tensor: Tensor) -> bool:
        """A copy of a module's parameter would be cut off from the module."""
        if not isinstance(tensor, nn.Parameter):
            return False
        if self.in_modules is None:
            self.in_modules = Memo()
            Graph(_NoteParameters(self.in_modules), in_place=True).run(self.tree)
        return self.in_modules.get(tensor, False)


class _MoveCopies(_Move):
    """A move that leaves its input as it is. If the target `copies`, it shares no array either."""

    copies = True

    @functools.cached_property
    def deep(self) -> "_DeepCopy":
        return _DeepCopy()

    @functools.cached_property
    def copier(self) -> Graph:
        return Graph(self.deep, in_place=False)

    def wants(self, cls: type) -> bool:
        return _is_movable(cls) or (self.target.copies and is_copied(cls))

    def enters(self, leaf: object) -> bool:
        if is_object_array(leaf) and self.target.copies:
            return True
        # A data frame is copied by its own method. A wrapper of tensors must be moved as well.
        is_whole = is_copied(type(leaf)) and not isinstance(leaf, ARRAY_TYPES)
        return super().enters(leaf) and (not is_whole or Reach(_is_movable).finds(leaf))

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            if self.moves_with_module(leaf):
                return copy.deepcopy(leaf, self.deep.memo)
            return self.target.move(leaf, self.place)
        if isinstance(leaf, TORCH_STATE_TYPES):
            return super().convert(self.deep.convert(leaf))
        if _is_movable(type(leaf)):
            return super().convert(private_copy(leaf, self.copier))
        return copy_array(leaf) if self.wants(type(leaf)) else leaf


class _DeepCopy(Copy):
    """Copies modules and optimizers too, which go on sharing their parameters."""

    def __init__(self) -> None:
        self.memo: dict[int, Any] = {}

    def wants(self, cls: type) -> bool:
        return is_copied(cls) or issubclass(cls, TORCH_STATE_TYPES)

    def enters(self, leaf: object) -> bool:
        return not isinstance(leaf, TORCH_STATE_TYPES) and super().enters(leaf)

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, (*TORCH_STATE_TYPES, nn.Parameter)):
            return copy.deepcopy(leaf, self.memo)
        return super().convert(leaf)


class _NoteParameters(_IntoPlainObjects):
    """Notes the parameters of the modules in a tree, and changes nothing."""

    def __init__(self, noted: Memo[bool]) -> None:
        self.noted = noted

    def enters(self, leaf: object) -> bool:
        return not is_object_array(leaf) and super().enters(leaf)

    def convert(self, leaf: object) -> object:
        if isinstance(leaf, nn.Module):
            for parameter in leaf.parameters():
                self.noted.put(parameter, True)
        return leaf
