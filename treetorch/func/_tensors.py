"""A function of trees as torch sees it: a function of some of their tensors."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .._tree.builds import flatten, unflatten
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.hidden import HiddenArrays
from .._tree.registry import record_of
from .._tree.structure import Structure, each_leaf

Function = Callable[..., object]
Argnums = int | Sequence[int]
# The places of the leaves that a transform handles.
Pick = Callable[[list[Any], Structure], list[int]]
# One tensor alone, or a list of none or several. Torch walks it many times, and each list is slow.
Bundle = Any


def bundle(tensors: list[Tensor]) -> Bundle:
    return tensors[0] if len(tensors) == 1 else tensors


def unbundle(tensors: Bundle) -> Sequence[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else tensors


class Picked:
    """A tree, and the tensors in it that a transform handles."""

    def __init__(
        self, tree: object, pick: Pick, flat: tuple[list[Any], Structure] | None = None
    ) -> None:
        self.tree = tree
        self.leaves, self.structure = flat or flatten(tree)
        self.places = pick(self.leaves, self.structure)

    def tensors(self) -> list[Tensor]:
        if len(self.places) == len(self.leaves):
            return self.leaves
        return [self.leaves[place] for place in self.places]

    def other_tensors(self) -> list[int]:
        """The places of those that were not picked."""
        if len(self.places) == len(self.leaves):
            return []
        picked = set(self.places)
        return [i for i, x in enumerate(self.leaves) if isinstance(x, Tensor) and i not in picked]

    def with_tensors(self, tensors: Sequence[object]) -> Any:
        return unflatten(self.structure, _put(self.leaves, self.places, tensors))

    def derivative(self, parts: Sequence[object]) -> Any:
        """The tree with these for the picked tensors, and None for all other leaves."""
        return unflatten(self.structure, _put([None] * len(self.leaves), self.places, parts))


def _put(leaves: list[object], places: list[int], values: Sequence[object]) -> list[object]:
    if len(places) == len(leaves):
        return list(values)
    leaves = list(leaves)
    for place, value in zip(places, values, strict=True):
        leaves[place] = value
    return leaves


def all_tensors(leaves: list[Any], structure: Structure) -> list[int]:
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    return _unless_hidden(places, leaves, structure)


def differentiable(leaves: list[Any], structure: Structure, holder: str) -> list[int]:
    places = [place for place, leaf in enumerate(leaves) if is_floating_tensor(leaf)]
    if not _unless_hidden(places, leaves, structure):
        raise Fault("nothing to differentiate", f"the {holder} holds no floating tensor.")
    return places


def floating_inputs(leaves: list[Any], structure: Structure) -> list[int]:
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        each_leaf(structure, _refuse_passed_over, leaves)
    return differentiable(leaves, structure, "argument")


floating_outputs = functools.partial(differentiable, holder="result")


def _refuse_passed_over(leaf: object) -> None:
    """Refuse a leaf whose derivative would be None, so that it would never be trained."""
    if isinstance(leaf, nn.Module):
        problem = "a module with parameters"
        way_in = "Pass dict(module.named_parameters()), and use torch.func.functional_call"
        is_lost = len(list(leaf.parameters())) > 0 and not record_of(type(leaf)).is_declared_leaf
    elif isinstance(leaf, np.ndarray):
        problem, way_in = "a NumPy array of floats", "Call tt.from_numpy"
        is_lost = (
            is_floating_tensor(torch.as_tensor(leaf))
            if is_dynamo_compiling()
            else leaf.dtype.kind in "fc"
        )
    else:
        return
    if is_lost:
        raise Fault(
            problem,
            f"it would not be differentiated. {way_in}. To hold it fixed, move it to another "
            "argument, as with tt.tree.partition, or make it a tt.static field.",
        )


def is_floating_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _unless_hidden(places: list[int], leaves: list[Any], structure: Structure) -> list[int]:
    if len(places) < len(leaves):
        each_leaf(structure, HiddenArrays().refuse, leaves)
    return places


class Call:
    """`func`, from the picked tensors of `inputs` to those of its result, and the other tensors.

    A transform must see these too, to take its wrappers off them. With `has_aux`, all of the
    second result counts among them.
    """

    def __init__(self, func: Function, inputs: Picked, pick: Pick, has_aux: bool = False) -> None:
        self.func, self.inputs, self.pick, self.has_aux = func, inputs, pick, has_aux

    def on_tensors(self, tensors: Bundle) -> tuple[Bundle, list[Tensor]]:
        result: Any = self.func(*self.inputs.with_tensors(unbundle(tensors)))
        if self.has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise BadArgument(
                TypeError, f"with has_aux, func must return a pair, got {brief(result)}."
            )
        self.outputs = Picked(result[0] if self.has_aux else result, self.pick)
        self.others = self.outputs.other_tensors()
        others = [self.outputs.leaves[place] for place in self.others]
        if self.has_aux:
            self.aux = Picked(result[1], all_tensors)
            others += self.aux.tensors()
        return bundle(self.outputs.tensors()), others

    def on_tensors_with_aux(self, tensors: Bundle) -> object:
        """The call for a transform that returns no other tensors but those of any `aux`."""
        results = self.on_tensors(tensors)
        return results if self.has_aux else results[0]

    def on_each(self, *tensors: Tensor) -> tuple[Bundle, list[Tensor]]:
        return self.on_tensors(tensors)

    def result(self, tensors: Bundle, others: Sequence[Tensor]) -> Any:
        outputs = self.outputs
        leaves = _put(outputs.leaves, outputs.places, unbundle(tensors))
        if self.others:
            leaves = _put(leaves, self.others, others[: len(self.others)])
        return unflatten(outputs.structure, leaves)

    def auxiliary(self, others: Sequence[Tensor]) -> Any:
        return self.aux.with_tensors(others[len(self.others) :])


class Chosen:
    """The arguments that `argnums` chooses to differentiate."""

    def __init__(self, argnums: Argnums) -> None:
        self.is_one = isinstance(argnums, int)
        self.numbers = tuple(argnums) if isinstance(argnums, Iterable) else (argnums,)
        if not self.numbers or not all(isinstance(number, int) for number in self.numbers):
            raise BadArgument(TypeError, f"argnums must be an integer or several, got {argnums!r}.")

    def bind(
        self,
        func: Function,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        pick: Pick = floating_inputs,
    ) -> tuple[Function, Picked]:
        """The others are not taken apart: the function closes over them, and gets None for each."""
        count = len(args)
        places = [number % count for number in self.numbers if -count <= number < count]
        if len(set(places)) != len(self.numbers):
            raise BadArgument(
                ValueError, f"argnums {self.numbers} must be distinct among {count} arguments."
            )

        def bound(*chosen: object) -> object:
            return func(*[chosen[i] if i in places else x for i, x in enumerate(args)], **kwargs)

        chosen = tuple([x if i in places else None for i, x in enumerate(args)])
        return bound, Picked(chosen, pick)

    def derivative(self, inputs: Picked, parts: Bundle) -> object:
        trees = inputs.derivative(unbundle(parts))
        return trees[self.numbers[0]] if self.is_one else tuple([trees[n] for n in self.numbers])


def like(func: Function, name: str, transformed: Function) -> Callable[..., Any]:
    """`transformed`, with the name and docstring of `func`. Its errors start with `name`."""
    return functools.wraps(func, updated=())(verb(transformed, name))
