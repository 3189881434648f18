"""The record of each class: the package's only mutable state.

A record is a cache of the entries that optree and torch have, and is made anew when they change.
"""

import os
import sys
import threading
import types
from collections.abc import Callable
from typing import TypeVar

from torch.compiler import is_dynamo_compiling

from . import inference, optree_bridge, torch_bridge
from .nodes.base import AnyNode
from .nodes.custom import CustomNode
from .optree_bridge import NAMESPACE, entry_under
from .record import Record
from .search import Search
from .torch_private import constant_when_compiled, pytree_node

R = TypeVar("R")


def _entries_for(cls: type) -> tuple[object, ...]:
    return entry_under((NAMESPACE, cls)), entry_under(cls), pytree_node(cls)


# These never change.
BUILTIN_RECORDS = {
    cls: Record(cls, node, _entries_for(cls), is_declared=True)
    for cls, node in inference.BUILTIN_NODES.items()
}

_lock = threading.RLock()
_records = dict(BUILTIN_RECORDS)
_half_changed: set[type] = set()
# Dynamo guards on the whole of a dict that it reads, but on single attributes of a module.
_traced = types.ModuleType("treetorch_traced_records")

if sys.platform != "win32":
    # A worker must not be forked while another thread is halfway through a registration.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def record_of(cls: type) -> Record:
    """The record of `cls`. A new class is classified, and if it is a node, registered."""
    if is_dynamo_compiling():
        traced: Record = getattr(_traced, _traced_name(cls))
        return traced
    record = _records.get(cls)
    return record if record is not None and _is_current(record) else _classify(cls)


def is_node(value: object) -> bool:
    return record_of(type(value)).node is not None


def set_node(node: AnyNode) -> None:
    def declare(cls: type) -> None:
        _erase(cls)
        optree_bridge.mirror(node, _holds_arrays)
        torch_bridge.mirror(node, _holds_arrays)
        _store(cls, node, is_declared=True)

    _change(node.cls, declare)


def set_leaf(cls: type) -> None:
    with _lock:
        forget(cls)
        _store(cls, None, is_declared=True)


def forget(cls: type) -> None:
    """Drop all that is known of `cls`, so that it is classified anew on next sight."""
    _change(cls, _erase)


def _change(cls: type, change: Callable[[type], R]) -> R:
    """A change has steps in three libraries. If Ctrl-C ends it, `_classify` cleans up."""
    with _lock:
        _half_changed.add(cls)
        result = change(cls)
        _half_changed.discard(cls)
        return result


def _erase(cls: type) -> None:
    _drop(cls)
    optree_bridge.remove(cls)


def _drop(cls: type) -> None:
    _records.pop(cls, None)
    vars(_traced).pop(_attribute_for(cls), None)
    torch_bridge.remove_mirror(cls)


def _is_current(record: Record) -> bool:
    cls = record.cls
    in_namespace, in_all_namespaces, in_torch = record.entries
    return entry_under((NAMESPACE, cls)) is in_namespace and (
        record.is_declared
        or (entry_under(cls) is in_all_namespaces and pytree_node(cls) is in_torch)
    )


def _store(cls: type, node: AnyNode | None, *, is_declared: bool) -> Record:
    record = _records[cls] = Record(cls, node, _entries_for(cls), is_declared=is_declared)
    return record


def _classify(cls: type) -> Record:
    with _lock:
        if cls in _half_changed:
            forget(cls)
        record = _records.get(cls)
        if record is not None and _is_current(record):
            return record
        if record is not None:
            was_inferred = entry_under((NAMESPACE, cls)) is record.entries[0]
            (forget if was_inferred else _drop)(cls)
        entry = optree_bridge.custom_entry(cls)
        if entry is None:
            return _change(cls, _infer)
        mutable = inference.is_mutable(cls)
        custom = CustomNode(cls, entry.flatten_func, entry.unflatten_func, mutable=mutable)
        return _store(cls, custom, is_declared=entry.namespace == NAMESPACE)


def _infer(cls: type) -> Record:
    node = inference.infer(cls)
    if node is not None:
        optree_bridge.mirror(node, _holds_arrays)
    return _store(cls, node, is_declared=False)


def _holds_arrays(value: object) -> bool:
    return Search(record_of).finds(value)


def _attribute_for(cls: type) -> str:
    return f"class_{id(cls)}"  # unique, since a record keeps its class alive


@constant_when_compiled
def _traced_name(cls: type) -> str:
    with _lock:
        setattr(_traced, _attribute_for(cls), _classify(cls))
    return _attribute_for(cls)
