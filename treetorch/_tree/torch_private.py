"""Every private name of torch that the package uses. `tests/test_torch_private.py` pins each."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree

F = TypeVar("F", bound=Callable[..., object])

GetAttrKey = _pytree.GetAttrKey
MappingKey = _pytree.MappingKey
SequenceKey = _pytree.SequenceKey
NodeDef = _pytree.NodeDef
TreeSpec = _pytree.TreeSpec

# Torch's entry for a class, with `flatten_fn`, `unflatten_fn` and `flatten_with_keys_fn`.
pytree_node: Callable[[type], NodeDef | None] = _pytree.SUPPORTED_NODES.get


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def new_shared_storage(nbytes: int) -> torch.UntypedStorage:
    """Allocate shared memory. The public `share_memory_` would also copy into it."""
    storage: torch.UntypedStorage = torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-untyped-call]
    return storage


def is_from_register_dataclass(entry: NodeDef) -> bool:
    """Such an entry has the context `[names of the children, names of the None fields]`."""
    return getattr(entry.flatten_fn, "__qualname__", "").startswith("register_dataclass")


def add_pytree_node(cls: type, *functions: Any, **options: Any) -> None:
    # The public call also fills a C++ registry, from which nothing can be taken back.
    _pytree._private_register_pytree_node(cls, *functions, **options)


def add_flatten_by_spec(cls: type, flatten: Callable[[Any, TreeSpec], list[object]]) -> None:
    """Older releases ask for this when an exported program is called."""
    fx_pytree.register_pytree_flatten_spec(cls, flatten)


def remove_pytree_node(cls: type) -> None:
    fx_pytree.SUPPORTED_NODES.pop(cls, None)
    fx_pytree.SUPPORTED_NODES_EXACT_MATCH.pop(cls, None)
    del _pytree.SUPPORTED_NODES[cls]
    name = _pytree.SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name
    # A rerun notebook cell leaves the name with the newer class.
    if _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name) is cls:
        del _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
