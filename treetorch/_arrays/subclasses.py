"""Keeping the class of tensors that only carry a label, as torchvision's `Image` and `Mask` do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tree.classes import ARRAY_TYPES
from .._tree.equality import same
from .._tree.errors import contrast, differs


def _is_label(cls: type) -> bool:
    """Rows of a parameter are no parameter, and a class that wraps other tensors knows best."""
    if cls is Tensor or not issubclass(cls, Tensor) or issubclass(cls, torch.nn.Parameter):
        return False
    return cls.__torch_dispatch__ is Tensor.__torch_dispatch__


def rows_in_class_of(source: object, rows: Any) -> Any:
    """An attribute that holds an array or a list may have an entry a row, so it is left out."""
    if not _is_label(type(source)):
        return rows
    kept = {k: v for k, v in vars(source).items() if not isinstance(v, (*ARRAY_TYPES, list))}
    return _labelled(rows, type(source), kept)


def in_class_of(inputs: Sequence[Any], joined: Any) -> Any:
    """The join of `inputs`, with their class and the attributes that they must all share."""
    if not any(map(_is_label, set(map(type, inputs)))):
        return joined
    # An input without values has no say, unless none has any.
    told = {n: x for n, x in enumerate(inputs) if 0 not in np.shape(x)} or {0: inputs[0]}
    model = next(iter(told.values()))
    first = getattr(model, "__dict__", {})
    for position, tensor in told.items():
        own = getattr(tensor, "__dict__", {})
        for name in {**first, **own}:
            # The class itself may have merged the values, and not just kept the first.
            is_merged = not same(vars(joined).get(name, first.get(name)), first.get(name))
            if not (is_merged or same(own.get(name), first.get(name))):
                raise differs(
                    position,
                    f"its attribute {name!r} is {contrast(own.get(name), first.get(name))}, and "
                    "one tensor can keep only one. Gather them in a tt.Column, or tell collate "
                    "how to join them: using={class or name: function}.",
                )
    is_of_one_class = len(set(map(type, told.values()))) == 1 and _is_label(type(model))
    return _labelled(joined, type(model), first) if is_of_one_class else joined


def _labelled(tensor: Tensor, cls: Any, attributes: dict[str, object]) -> Tensor:
    labelled = tensor.as_subclass(cls) if type(tensor) is Tensor else tensor
    for name, value in attributes.items():
        vars(labelled).setdefault(name, value)
    return labelled
