"""Both directions between the registry and optree's namespace, which is the registry of record."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import optree

from .nodes.base import TREE, AnyNode, HoldsArrays
from .nodes.builtin import StructSeqNode, TupleNode
from .torch_private import find

NAMESPACE = "treetorch"
"""The namespace of optree in which classes are registered. Pass it as `namespace=` to optree."""

Entry = Any  # with `flatten_func`, `unflatten_func`, `namespace` and `kind`
_Key = type | tuple[str, type]


def _entry_by_public_call(key: _Key) -> Entry | None:
    namespace, cls = key if isinstance(key, tuple) else ("", key)
    entry = optree.register_pytree_node.get(cls, namespace=namespace)
    return entry if entry is not None and entry.namespace == namespace else None


# By `(namespace, cls)`, or by `cls` alone for all namespaces. Every call of a verb looks here, and
# optree's public lookup takes a lock and ten times as long. A test pins this one.
_entries: dict[_Key, Entry] = find("optree.registry:_NODETYPE_REGISTRY", {})
entry_under: Callable[[_Key], Entry | None] = _entries.get if _entries else _entry_by_public_call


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
    _entries.pop((NAMESPACE, cls), None)
