"""The public ways to say what a class is."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from . import inference, registry
from .errors import BadArgument, verb
from .nodes.custom import CustomNode, FlattenFunction, UnflattenFunction

C = TypeVar("C", bound=type)


@overload
def register(
    cls: C,
    flatten: FlattenFunction | None = None,
    unflatten: UnflattenFunction | None = None,
    *,
    static: Iterable[str] = (),
) -> C: ...
@overload
def register(
    cls: None = None,
    flatten: FlattenFunction | None = None,
    unflatten: UnflattenFunction | None = None,
    *,
    static: Iterable[str] = (),
) -> Callable[[C], C]: ...
@verb
def register(
    cls: type | None = None,
    flatten: FlattenFunction | None = None,
    unflatten: UnflattenFunction | None = None,
    *,
    static: Iterable[str] = (),
) -> object:
    """Make `cls` a node here, in optree's namespace `tt.NAMESPACE`, and in torch's pytree.

    Returns `cls`, so it is a decorator too, with or without arguments. It replaces an inferred or
    earlier entry. An entry that someone else gave torch stays as it is there.

    Args:
        cls: The class. Without functions, a plain class becomes a node over its attributes.
        flatten: `flatten(obj)` returns `(children, metadata)` or
            `(children, metadata, path_entries)`.
        unflatten: `unflatten(metadata, children)` returns the object.
        static: Names of attributes that are structure, not data.

    Examples:
        >>> @tt.register(static=["unit"])
        ... class Reading:
        ...     def __init__(self, value, unit):
        ...         self.value, self.unit = value, unit
        >>> vars(tt.cat([Reading(torch.ones(1), "kg"), Reading(torch.zeros(2), "kg")]))
        {'value': tensor([1., 0., 0.]), 'unit': 'kg'}
    """
    names = (static,) if isinstance(static, str) else tuple(static)
    if cls is None:
        return functools.partial(register, flatten=flatten, unflatten=unflatten, static=names)
    if flatten is None and unflatten is None:
        if not names and isinstance(cls, type) and cls in inference.BUILTIN_NODES:
            return cls
        _check_class(cls)
        registry.set_node(inference.infer_on_request(cls, names))
        return cls
    _check_class(cls)
    if not (callable(flatten) and callable(unflatten)):
        raise BadArgument(TypeError, "pass both flatten and unflatten as functions, or neither.")
    if names:
        raise BadArgument(TypeError, "with flatten, put what is static in the metadata it returns.")
    registry.set_node(CustomNode(cls, flatten, unflatten, mutable=inference.is_mutable(cls)))
    return cls


@verb
def register_leaf(cls: C) -> C:
    """Pass instances of `cls` along whole, even if they hold tensors. Returns `cls`.

    Examples:
        >>> @tt.register_leaf
        ... @dataclass
        ... class Vocabulary:
        ...     counts: torch.Tensor
        >>> tt.tree.leaves([Vocabulary(torch.ones(1))])
        [Vocabulary(counts=tensor([1.]))]
    """
    _check_class(cls)
    registry.set_leaf(cls)
    return cls


@verb
def unregister(cls: type) -> None:
    """Undo `register` or `register_leaf`. The class is classified anew when it is next seen."""
    _check_class(cls)
    registry.forget(cls)


def static(**field_arguments: Any) -> Any:
    """A dataclass field that is structure, not data. Takes the arguments of `dataclasses.field`.

    Examples:
        >>> @dataclass
        ... class Layer:
        ...     weight: torch.Tensor
        ...     activation: str = tt.static(default="relu")
        >>> tt.tree.map(lambda x: x + 1, Layer(torch.zeros(1)))
        Layer(weight=tensor([1.]), activation='relu')
    """
    metadata = {**(field_arguments.pop("metadata", None) or {}), inference.STATIC_MARK: True}
    return dataclasses.field(metadata=metadata, **field_arguments)


def _check_class(cls: object) -> None:
    if not isinstance(cls, type):
        raise BadArgument(
            TypeError, f"expected a class, got {cls!r}. Pass type(obj) for an instance."
        )
    if cls in inference.BUILTIN_NODES:
        raise BadArgument(ValueError, f"{cls.__name__} is built in. Subclass it, or pass is_leaf=.")
