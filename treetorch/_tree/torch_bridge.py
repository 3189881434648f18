"""Both directions between the registry and torch's pytree, which `func` and `export` read."""

import base64
import enum
import functools
import io
import types
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from . import torch_private
from .errors import brief
from .metadata import Metadata
from .nodes.base import TREE, AnyNode, HoldsArrays
from .nodes.custom import FlattenFunction, UnflattenFunction
from .paths import Attr

Context = Metadata[object]

# Exported programs store their contexts, so every version of this layout must stay readable.
_CONTEXT_VERSION = 1
_CARRIED = "__carried__"
_PLAIN_TYPES = (type(None), str, bool, int, float)
_SETTING_TYPES = (torch.dtype, torch.device, enum.Enum)
_FUNCTION_TYPES = (
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType),
    *(types.MethodDescriptorType, functools.partial),
)


class _Mirror:
    """A node as torch's pytree spells one."""

    def __init__(self, node: AnyNode, holds_arrays: HoldsArrays) -> None:
        self.node = node
        self.holds_arrays = holds_arrays

    def flatten(self, obj: object) -> tuple[list[object], Context]:
        children, metadata = self.node.flatten(obj, TREE, self.holds_arrays)
        # Raw `vmap` and `grad` refuse leaves that are not tensors, so those ride in the context.
        carried = {i: child for i, child in enumerate(children) if self._is_setting(child)}
        # An instance without tensors may be a prefix such as `in_dims`, which needs its leaves.
        if carried and not self.holds_arrays(list(children)):
            carried = {i: child for i, child in carried.items() if _is_function(child)}
        context = metadata.with_static({**metadata.static, _CARRIED: carried})
        return [child for i, child in enumerate(children) if i not in carried], context

    def _is_setting(self, child: object) -> bool:
        """Stored programs rely on what is not one: a module, a tuple of numbers, a node."""
        if type(child) in _PLAIN_TYPES or isinstance(child, _SETTING_TYPES) or _is_function(child):
            return True
        is_leaf = callable(child) and torch_private.pytree_node(type(child)) is None
        return is_leaf and not self.holds_arrays(child)

    def flatten_with_keys(self, obj: object) -> tuple[list[tuple[object, object]], Context]:
        children, context = self.flatten(obj)
        carried = _carried(context)
        keys = [
            _torch_key(key, is_positional=context.keys is None)
            for i, key in enumerate(context.path_keys(len(children) + len(carried)))
            if i not in carried
        ]
        return list(zip(keys, children, strict=True)), context

    def flatten_by_spec(self, obj: object, spec: Any) -> list[object]:
        children, context = self.flatten(obj) if type(obj) is self.node.cls else ([], None)
        if context != spec.context or len(children) != spec.num_children:
            raise RuntimeError(
                f"The program was exported for a {self.node.cls.__name__} with {spec.context}, "
                f"and cannot take {brief(obj)}. Export it again for this structure."
            )
        return children

    def unflatten(self, children: Iterable[object], context: Context) -> object:
        values = list(children)
        for position, value in _carried(context).items():
            values.insert(position, value)
        static = {name: value for name, value in context.static.items() if name != _CARRIED}
        return self.node.unflatten(context.with_static(static), values)


def _is_function(child: object) -> bool:
    """Whether it is a function, or a list or a tuple of them."""
    parts = child if isinstance(child, (list, tuple)) and child else [child]
    return all(isinstance(part, _FUNCTION_TYPES) for part in parts)


def _carried(context: Context) -> dict[int, object]:
    return context.static[_CARRIED]  # type: ignore[return-value]


def _torch_key(key: Hashable, *, is_positional: bool) -> object:
    if isinstance(key, Attr):
        return torch_private.pytree.GetAttrKey(str(key))
    if is_positional and isinstance(key, int):
        return torch_private.pytree.SequenceKey(key)
    return torch_private.pytree.MappingKey(key)


def _dump_context(context: Context) -> dict[str, object]:
    # Plain JSON would turn tuples into lists, and has no dtypes.
    buffer = io.BytesIO()
    torch.save((context.keys, context.attrs, context.static, context.order, context.extra), buffer)
    return {"version": _CONTEXT_VERSION, "data": base64.b64encode(buffer.getvalue()).decode()}


def _load_context(dumped: dict[str, Any]) -> Context:
    if dumped["version"] != _CONTEXT_VERSION:
        raise ValueError("This program was exported with a newer treetorch. Upgrade to load it.")
    return Metadata(*torch.load(io.BytesIO(base64.b64decode(dumped["data"])), weights_only=True))


def _is_mirror(entry: Any) -> bool:
    return entry is not None and isinstance(getattr(entry.flatten_fn, "__self__", None), _Mirror)


def mirror(node: AnyNode, holds_arrays: HoldsArrays) -> None:
    """Tell torch about `node`, unless someone else has told it about the class."""
    if torch_private.HAS_PYTREE and torch_private.pytree_node(node.cls) is None:
        functions = _Mirror(node, holds_arrays)
        torch_private.add_pytree_node(
            node.cls,
            functions.flatten,
            functions.unflatten,
            flatten_with_keys_fn=functions.flatten_with_keys,
            serialized_type_name=f"{node.cls.__module__}.{node.cls.__qualname__}",
            to_dumpable_context=_dump_context,
            from_dumpable_context=_load_context,
        )
        torch_private.add_flatten_by_spec(node.cls, functions.flatten_by_spec)


def remove_mirror(cls: type) -> None:
    if _is_mirror(torch_private.pytree_node(cls)):
        torch_private.remove_pytree_node(cls)


def functions_for(cls: type) -> tuple[FlattenFunction, UnflattenFunction] | None:
    """The flatten and unflatten that someone else gave torch for `cls`, in optree's spelling."""
    entry = torch_private.pytree_node(cls)
    if entry is None or _is_mirror(entry):
        return None
    field_names = tuple(getattr(cls, "__dataclass_fields__", ()))
    is_registered_dataclass = field_names and torch_private.is_from_register_dataclass(entry)

    def flatten(obj: object) -> tuple[object, ...]:
        children, context = entry.flatten_fn(obj)
        if is_registered_dataclass:
            # Its None fields must be children, or a gradient would have another structure.
            present, absent = context
            names = [name for name in field_names if name in present or name in absent]
            return [getattr(obj, name) for name in names], [names, []], names
        if entry.flatten_with_keys_fn is None:
            return children, context
        keyed, _ = entry.flatten_with_keys_fn(obj)
        return children, context, [_plain_key(key) for key, _ in keyed]

    def unflatten(context: object, children: Iterable[object]) -> object:
        return entry.unflatten_fn(list(children), context)

    return flatten, unflatten


def _plain_key(key: Any) -> object:
    if isinstance(key, torch_private.pytree.GetAttrKey):
        return key.name
    if isinstance(key, torch_private.pytree.MappingKey):
        return key.key
    return key.idx if isinstance(key, torch_private.pytree.SequenceKey) else str(key)
