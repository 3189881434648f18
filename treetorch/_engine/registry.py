"""The registry: the package's only mutable state, kept in step with optree's namespace."""

import os
import sys
import threading
import types
import warnings
from typing import Any

import optree
from torch.compiler import is_dynamo_compiling

from . import contents, inference, torch_bridge
from .classes import is_standard
from .nodes.base import Node
from .nodes.builtin import StructSeqNode, TupleNode
from .nodes.custom import CustomNode
from .torch_private import constant_when_compiled, pytree_node

NAMESPACE = "treetorch"

_lock = threading.RLock()
_nodes: dict[type, Node | None] = dict(inference.BUILTIN_NODES)
_declared_leaves: set[type] = set()
# Plain classes are leaves only until someone registers them with torch or optree.
_undecided: set[type] = set()
# Dynamo guards on the whole of a dict that it reads, but on single attributes of a module.
_traced = types.ModuleType("treetorch_traced_nodes")

# What the optree fast path has learned: see `native.py`.
leaf_types: set[type] = set()
vetted_structures: dict[int, bool] = {}

if sys.platform != "win32":
    # A worker must not be forked while another thread is halfway through a registration.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def node_of(cls: type) -> Node | None:
    """The node for `cls`, or None if it is a leaf. A new class is classified and registered."""
    if is_dynamo_compiling():
        return getattr(_traced, _traced_name(cls))  # type: ignore[no-any-return]
    try:
        return _nodes[cls]
    except KeyError:
        return _classify(cls)


def role_of(cls: type) -> str:
    """`contents.role_of`, but a class that the user declared a leaf is sealed."""
    return contents.SEALED if is_declared_leaf(cls) else contents.role_of(cls)


@constant_when_compiled
def is_declared_leaf(cls: type) -> bool:
    return cls in _declared_leaves


def set_node(node: Node) -> None:
    with _lock:
        forget(node.cls)
        _install(node.cls, node)
        torch_bridge.mirror(node)


def set_leaf(cls: type) -> None:
    with _lock:
        forget(cls)
        _declared_leaves.add(cls)
        _install(cls, None)


def forget(cls: type) -> None:
    """Drop all that is known of `cls`, so that it is classified anew on next sight."""
    with _lock:
        _nodes.pop(cls, None)
        for known in (leaf_types, _declared_leaves, _undecided):
            known.discard(cls)
        vetted_structures.clear()
        vars(_traced).pop(_attribute_for(cls), None)
        torch_bridge.remove_mirror(cls)
        entry = _optree_entry(cls)
        if entry is not None and entry.namespace == NAMESPACE:
            optree.unregister_pytree_node(cls, namespace=NAMESPACE)


def _attribute_for(cls: type) -> str:
    return f"class_{id(cls)}"  # unique, since the registry keeps its classes alive


@constant_when_compiled
def _traced_name(cls: type) -> str:
    with _lock:
        setattr(_traced, _attribute_for(cls), _classify(cls))
    return _attribute_for(cls)


def _classify(cls: type) -> Node | None:
    with _lock:
        if cls in _nodes:
            return _nodes[cls]
        entry = _optree_entry(cls)
        node: Node | None
        if entry is not None:  # registered with optree directly
            mutable = inference.is_mutable(cls)
            node = CustomNode(cls, entry.flatten_func, entry.unflatten_func, mutable=mutable)
            _nodes[cls] = node
            return node
        if cls in _undecided and pytree_node(cls) is None:
            return None
        node = inference.infer(cls)
        if node is None and not (issubclass(cls, inference.LEAF_TYPES) or is_standard(cls)):
            _undecided.add(cls)
        else:
            _install(cls, node)
        return node


def _optree_entry(cls: type) -> Any:
    entry = optree.register_pytree_node.get(cls, namespace=NAMESPACE)
    return entry if entry is not None and entry.kind == optree.PyTreeKind.CUSTOM else None


def _install(cls: type, node: Node | None) -> None:
    if node is None:
        leaf_types.add(cls)
    elif not (optree.is_namedtuple_class(cls) or optree.is_structseq_class(cls)):
        _register_with_optree(node)
    elif not (isinstance(node, TupleNode | StructSeqNode) and tuple in cls.__bases__):
        # Left to itself, optree would call a subclass's `__new__` and drop its attributes.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PyTree type .* already registered")
            _register_with_optree(node)
    _nodes[cls] = node  # last, since readers take no lock


def _register_with_optree(node: Node) -> None:
    optree.register_pytree_node(node.cls, *node.optree_functions(), namespace=NAMESPACE)
