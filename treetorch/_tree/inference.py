"""From a class to its node, on first sight."""

import dataclasses
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence, Set
from types import SimpleNamespace

import optree
from torch.nn.utils.rnn import PackedSequence

from . import torch_bridge
from .classes import (
    ARRAY_TYPES,
    ATOM_TYPES,
    TABLE_ADVICE,
    TORCH_STATE_TYPES,
    derives_from,
    is_foreign_array,
    is_standard,
    is_table_part,
    native_base,
    package_of,
    slot_owners,
)
from .errors import BadArgument
from .nodes import builtin, foreign, tensordicts
from .nodes.base import AnyNode
from .nodes.containers import SubclassNode, WrapperNode
from .nodes.custom import CustomNode, RefusedNode
from .nodes.fields import AttributesNode, FieldsNode
from .objects import Attributes

STATIC_MARK = "treetorch.static"
_LEAF_TYPES = (*ARRAY_TYPES, *TORCH_STATE_TYPES, *ATOM_TYPES)

# optree has these built in, and lets nobody register them.
_BUILTIN: list[AnyNode] = [
    builtin.NoneNode(),
    builtin.TupleNode(tuple),
    builtin.ListNode(list),
    builtin.DequeNode(deque),
    builtin.DictNode(dict),
    builtin.DictNode(defaultdict),
    SubclassNode(builtin.DictNode(OrderedDict)),
    *[
        builtin.DictNode(cls)
        for cls in builtin.FROZEN_DICTS
        if optree.register_pytree_node.get(cls)
    ],
]
BUILTIN_NODES = {node.cls: node for node in _BUILTIN}


def infer(cls: type) -> AnyNode | None:
    """The node for a class that nobody registered here, or None for a leaf."""
    if issubclass(cls, _LEAF_TYPES):
        return None
    return _self_described(cls) or _foreign(cls, ()) or _from_torch(cls) or _by_kind(cls, ())


def infer_on_request(cls: type, static: tuple[str, ...]) -> AnyNode:
    """The node for `register(cls, static=...)`. A plain class becomes one over its attributes."""
    if is_table_part(cls) or (package_of(cls) == "xarray" and is_foreign_array(cls)):
        advice = TABLE_ADVICE if is_table_part(cls) else "Convert it with np.asarray."
        raise BadArgument(TypeError, f"the rows of a {cls.__name__} are no attribute. {advice}")
    node = (_foreign(cls, static) or _by_kind(cls, static)) if static else infer(cls)
    node = node or _rebuildable(FieldsNode(cls, None, static, mutable=is_mutable(cls)))
    if isinstance(node, RefusedNode):
        raise BadArgument(TypeError, f"{cls.__name__} needs flatten and unflatten: {node.reason}.")
    if static and (not hasattr(node, "static") or set(static) & set(getattr(cls, "_fields", ()))):
        raise BadArgument(TypeError, f"static= does not apply to {cls.__name__}. Pass flatten.")
    if isinstance(node, AttributesNode) and not node.is_open:
        unknown = [name for name in static if name not in node.fields]
        if unknown:
            raise BadArgument(ValueError, f"{cls.__name__} has no field {unknown[0]!r}.")
    return node


def is_mutable(cls: type) -> bool:
    if dataclasses.is_dataclass(cls):
        return not cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
    if issubclass(cls, tuple | frozenset):
        return False
    is_frozen_attrs = getattr(cls.__setattr__, "__name__", "") == "_frozen_setattrs"
    # What an extension class keeps in C cannot be overwritten in place.
    return not is_frozen_attrs and native_base(cls) in (object, dict, list, SimpleNamespace)


def items_node(cls: type) -> builtin.AnyItemsNode | None:
    """The node for the items that `cls` stores as a built-in container, if it is one."""
    if issubclass(cls, tuple):
        is_named = optree.is_namedtuple_class(cls)
        return builtin.TupleNode(cls, optree.namedtuple_fields(cls) if is_named else ())
    if issubclass(cls, (dict, *builtin.FROZEN_DICTS)):
        return builtin.DictNode(cls)
    if issubclass(cls, (set, frozenset)):
        return builtin.SetNode(cls)
    if issubclass(cls, deque):
        return builtin.DequeNode(cls)
    return builtin.ListNode(cls) if issubclass(cls, list) else None


def _self_described(cls: type) -> AnyNode | None:
    for pattern in ("__tree_{}__", "tree_{}"):
        flatten = getattr(cls, pattern.format("flatten"), None)
        unflatten = getattr(cls, pattern.format("unflatten"), None)
        if callable(flatten) and callable(unflatten):
            return CustomNode(cls, flatten, unflatten, mutable=is_mutable(cls))
    return None


def _foreign(cls: type, static: tuple[str, ...]) -> AnyNode | None:
    if issubclass(cls, PackedSequence):
        return foreign.PackedSequenceNode(cls)
    if derives_from(cls, "transformers", "BatchEncoding"):
        return foreign.BatchEncodingNode(cls, static)
    # Its entry in torch's registry runs `__post_init__`, and drops other attributes.
    if derives_from(cls, "transformers", "ModelOutput"):
        return SubclassNode(builtin.DictNode(cls), static)
    if derives_from(cls, "pydantic", "BaseModel") and hasattr(cls, "model_fields"):
        return foreign.PydanticNode(cls, static)
    if derives_from(cls, "tensordict", "TensorDict"):
        return tensordicts.TensorDictNode(cls)
    if derives_from(cls, "tensordict", "TensorDictBase"):
        return tensordicts.LazyTensorDictNode(cls)
    if getattr(cls, "_is_tensorclass", False):
        return tensordicts.TensorClassNode(cls)
    return None


def _from_torch(cls: type) -> AnyNode | None:
    functions = None if optree.is_structseq_class(cls) else torch_bridge.functions_for(cls)
    return None if functions is None else CustomNode(cls, *functions, mutable=is_mutable(cls))


def _by_kind(cls: type, static: tuple[str, ...]) -> AnyNode | None:
    if optree.is_structseq_class(cls):
        # Those of the standard library have fields beyond their items, or no constructor.
        is_rebuildable = not is_standard(cls) and package_of(cls) not in ("sys", "os", "time")
        return builtin.StructSeqNode(cls, optree.structseq_fields(cls)) if is_rebuildable else None
    items = builtin.ChainMapNode(cls) if issubclass(cls, ChainMap) else items_node(cls)
    if items is not None:
        if native_base(cls).__module__ not in ("builtins", "collections"):
            return RefusedNode(cls, "it keeps state outside Python")
        attributes = Attributes(cls)
        return SubclassNode(items, static) if attributes.has_dict or attributes.slots else items
    if dataclasses.is_dataclass(cls):
        return _declared(cls, dataclasses.fields(cls), static)
    if hasattr(cls, "__attrs_attrs__"):
        return _declared(cls, cls.__attrs_attrs__, static)
    if issubclass(cls, SimpleNamespace):
        return FieldsNode(cls, None, static, mutable=True)
    if _is_library_value(cls):
        return None
    if issubclass(cls, Mapping | Sequence | Set):
        return _rebuildable(WrapperNode(cls, static))
    owners = slot_owners(cls).values()
    # A copy of an object with a finaliser would release its resource twice.
    is_handle = hasattr(cls, "__del__") or native_base(cls) is not object
    if owners and not is_handle and not any(map(_is_library_value, owners)):
        return _rebuildable(FieldsNode(cls, None, static, mutable=True))
    return None


def _declared(
    cls: type, fields: Sequence[dataclasses.Field[object]], static: tuple[str, ...]
) -> AnyNode:
    names = tuple(field.name for field in fields)
    marked = tuple(field.name for field in fields if field.metadata.get(STATIC_MARK))
    return _rebuildable(FieldsNode(cls, names, static + marked, mutable=is_mutable(cls)))


def _rebuildable(node: AnyNode) -> AnyNode:
    base = native_base(node.cls)
    if base not in (object, SimpleNamespace):
        return RefusedNode(node.cls, f"its base {base.__name__} keeps state outside attributes")
    for name, owner in slot_owners(node.cls).items():
        if getattr(node.cls, name) is not vars(owner)[name]:
            return RefusedNode(node.cls, f"its slot {name!r} is hidden by another attribute")
    return node


def _is_library_value(cls: type) -> bool:
    """A class that only happens to use slots or be a sequence, such as `Path` or `array`."""
    if package_of(cls) in ("torch", "numpy"):
        return not issubclass(cls, Mapping)
    return is_standard(cls) and cls.__module__ != "collections"
