"""Both directions between the registry and optree's namespace, which is the registry of record."""

import contextlib
import warnings
from collections.abc import Callable

import optree
from optree.registry import _NODETYPE_REGISTRY, PyTreeNodeRegistryEntry

from .nodes.base import TREE, AnyNode, HoldsArrays
from .nodes.builtin import StructSeqNode, TupleNode

NAMESPACE = "treetorch"
"""The namespace of optree in which classes are registered. Pass it as `namespace=` to optree."""

Entry = PyTreeNodeRegistryEntry[object]

# By `(namespace, cls)`, or by `cls` alone for all namespaces. Every call of a verb looks here, and
# optree's public lookup takes a lock and ten times as long. A test pins this one.
entry_under: Callable[[type | tuple[str, type]], Entry | None] = _NODETYPE_REGISTRY.get


def custom_entry(cls: type) -> Entry | None:
    """The functions that optree calls for `cls` in the namespace, unless it has them built in."""
    entry = optree.register_pytree_node.get(cls, namespace=NAMESPACE)
    return entry if entry is not None and entry.kind == optree.PyTreeKind.CUSTOM else None


def mirror(node: AnyNode, holds_arrays: HoldsArrays) -> None:
    """Tell optree about `node`, unless it is a named tuple that optree gets right by itself."""
    cls = node.cls
    is_named_tuple = optree.is_namedtuple_class(cls) or optree.is_structseq_class(cls)
    # Left to itself, optree would call a subclass's `__new__` and drop its attributes.
    if is_named_tuple and isinstance(node, TupleNode | StructSeqNode) and tuple in cls.__bases__:
        return

    def flatten(obj: object) -> tuple[object, ...]:
        children, metadata = node.flatten(obj, TREE, holds_arrays)
        return children, metadata, tuple(metadata.path_keys(len(children)))

    register: Callable[..., object] = optree.register_pytree_node
    if not is_named_tuple:
        register(cls, flatten, node.unflatten, namespace=NAMESPACE)
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PyTree type .* already registered")
        register(cls, flatten, node.unflatten, namespace=NAMESPACE)


def remove(cls: type) -> None:
    """An interrupt may have left `cls` in just one of optree's two tables."""
    with contextlib.suppress(KeyError, ValueError):
        optree.unregister_pytree_node(cls, namespace=NAMESPACE)
    _NODETYPE_REGISTRY.pop((NAMESPACE, cls), None)
