"""Every private name of torch that the package uses. `tests/test_torch_private.py` pins each."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils import _pytree

F = TypeVar("F", bound=Callable[..., Any])

GetAttrKey = _pytree.GetAttrKey
MappingKey = _pytree.MappingKey
SequenceKey = _pytree.SequenceKey


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def new_shared_storage(nbytes: int) -> torch.UntypedStorage:
    """Allocate shared memory. The public `share_memory_` would also copy into it."""
    storage: torch.UntypedStorage = torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-untyped-call]
    return storage


def pytree_node(cls: type) -> Any:
    """Torch's record of `cls`: `flatten_fn`, `unflatten_fn` and `flatten_with_keys_fn`."""
    return _pytree.SUPPORTED_NODES.get(cls)


def is_from_register_dataclass(record: Any) -> bool:
    """Such a record has the context `[names of the children, names of the None fields]`."""
    return getattr(record.flatten_fn, "__qualname__", "").startswith("register_dataclass")


def add_pytree_node(cls: type, *functions: Any, **options: Any) -> None:
    # The public call also fills a C++ registry, from which nothing can be taken back.
    _pytree._private_register_pytree_node(cls, *functions, **options)


def remove_pytree_node(cls: type) -> None:
    del _pytree.SUPPORTED_NODES[cls]
    name = _pytree.SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name
    # A rerun notebook cell leaves the name with the newer class.
    if _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name) is cls:
        del _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
