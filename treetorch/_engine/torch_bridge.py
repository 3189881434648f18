"""Both directions between the registry and torch's pytree, which `func` and `export` read."""

import base64
import io
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import torch_private
from .contents import holds_arrays
from .metadata import Metadata
from .nodes.base import Node
from .paths import Attr

# Exported programs store their contexts, so every version of this layout must stay readable.
_CONTEXT_VERSION = 1
_CARRIED = "__carried__"
_CARRIED_TYPES = (type(None), str, bool, int, float)


class _Mirror:
    """A node as torch's pytree spells one."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def flatten(self, obj: Any) -> tuple[list[Any], Metadata]:
        children, metadata = self.node.flatten(obj)
        # Raw `vmap` and `grad` refuse leaves that are not tensors, so those ride in the context.
        # An instance without tensors is a prefix such as `in_dims`, and keeps all its leaves.
        carried = {i: child for i, child in enumerate(children) if type(child) in _CARRIED_TYPES}
        if not (carried and holds_arrays(list(children))):
            carried = {}
        static = {**metadata.static, _CARRIED: carried}
        context = Metadata(metadata.keys, metadata.attrs, static, metadata.order, metadata.extra)
        return [child for i, child in enumerate(children) if i not in carried], context

    def flatten_with_keys(self, obj: Any) -> tuple[list[tuple[Any, Any]], Metadata]:
        children, context = self.flatten(obj)
        carried = context.static[_CARRIED]
        keys = [
            _torch_key(key, is_positional=context.keys is None)
            for i, key in enumerate(context.path_keys(len(children) + len(carried)))
            if i not in carried
        ]
        return list(zip(keys, children, strict=True)), context

    def unflatten(self, children: Iterable[Any], context: Metadata) -> Any:
        static = dict(context.static)
        values = list(children)
        for position, value in static.pop(_CARRIED).items():
            values.insert(position, value)
        metadata = Metadata(context.keys, context.attrs, static, context.order, context.extra)
        return self.node.unflatten(metadata, values)


def _torch_key(key: Any, *, is_positional: bool) -> Any:
    if isinstance(key, Attr):
        return torch_private.GetAttrKey(str(key))
    return torch_private.SequenceKey(key) if is_positional else torch_private.MappingKey(key)


def _dump_context(context: Metadata) -> dict[str, Any]:
    # Plain JSON would turn tuples into lists, and has no dtypes.
    buffer = io.BytesIO()
    torch.save((context.keys, context.attrs, context.static, context.order, context.extra), buffer)
    return {"version": _CONTEXT_VERSION, "data": base64.b64encode(buffer.getvalue()).decode()}


def _load_context(dumped: dict[str, Any]) -> Metadata:
    if dumped["version"] != _CONTEXT_VERSION:
        raise ValueError("This program was exported with a newer treetorch. Upgrade to load it.")
    return Metadata(*torch.load(io.BytesIO(base64.b64decode(dumped["data"])), weights_only=True))


def _is_mirror(record: Any) -> bool:
    return record is not None and isinstance(getattr(record.flatten_fn, "__self__", None), _Mirror)


def mirror(node: Node) -> None:
    """Tell torch about `node`, unless someone else has told it about the class."""
    if torch_private.pytree_node(node.cls) is None:
        functions = _Mirror(node)
        torch_private.add_pytree_node(
            node.cls,
            functions.flatten,
            functions.unflatten,
            flatten_with_keys_fn=functions.flatten_with_keys,
            serialized_type_name=f"{node.cls.__module__}.{node.cls.__qualname__}",
            to_dumpable_context=_dump_context,
            from_dumpable_context=_load_context,
        )


def remove_mirror(cls: type) -> None:
    if _is_mirror(torch_private.pytree_node(cls)):
        torch_private.remove_pytree_node(cls)


def functions_for(cls: type) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]] | None:
    """The flatten and unflatten that someone else gave torch for `cls`, in optree's spelling."""
    record = torch_private.pytree_node(cls)
    if record is None or _is_mirror(record):
        return None
    field_names = tuple(getattr(cls, "__dataclass_fields__", ()))
    is_registered_dataclass = field_names and torch_private.is_from_register_dataclass(record)

    def flatten(obj: Any) -> tuple[Any, ...]:
        children, context = record.flatten_fn(obj)
        if is_registered_dataclass:
            # Its None fields must be children, or a gradient would have another structure.
            present, absent = context
            names = [name for name in field_names if name in present or name in absent]
            return [getattr(obj, name) for name in names], [names, []], names
        if record.flatten_with_keys_fn is None:
            return children, context
        keyed, _ = record.flatten_with_keys_fn(obj)
        return children, context, [_plain_key(key) for key, _ in keyed]

    def unflatten(context: Any, children: Any) -> Any:
        return record.unflatten_fn(list(children), context)

    return flatten, unflatten


def _plain_key(key: Any) -> Any:
    if isinstance(key, torch_private.GetAttrKey):
        return key.name
    if isinstance(key, torch_private.MappingKey):
        return key.key
    return key.idx if isinstance(key, torch_private.SequenceKey) else str(key)
