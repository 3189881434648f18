"""Replacing the leaves of an object graph, which unlike a tree has sharing, cycles and identity."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from .attributes import has_dict, read_attributes, slot_names, write_attributes
from .contents import holds_arrays
from .errors import ARRAY_ERRORS, MAX_DEPTH, Fault, located, too_deep
from .metadata import Metadata
from .nodes.base import Node
from .registry import node_of

_Snapshot = tuple[list[Any], dict[str, Any]]


class Rewriter:
    """One pass of `convert` over the leaves and mapping keys of a graph.

    Each object is visited once. With `in_place`, mutable nodes are overwritten, not rebuilt.
    If the pass fails, all that it overwrote is put back.
    """

    def __init__(self, convert: Callable[["Rewriter", Any], Any], *, in_place: bool) -> None:
        self._convert = convert
        self._in_place = in_place
        self._depth = 0
        # The source is kept beside its result, so that its id cannot be reused.
        self._results: dict[int, tuple[Any, Any]] = {}
        self._overwritten: list[tuple[Any, _Snapshot]] = []

    def run(self, tree: Any, finish: Callable[[], None] | None = None) -> Any:
        try:
            result = self._visit(tree)
            if finish is not None:
                finish()
        except BaseException:
            for obj, snapshot in reversed(self._overwritten):
                _restore(obj, snapshot)
            raise
        return result

    def enter(self, obj: Any, is_worth_visiting: Callable[[Any], bool]) -> None:
        """Rewrite the attributes of an object that is no node, in place."""
        self._remember(obj, obj)
        attributes = {n: v for n, v in read_attributes(obj).items() if is_worth_visiting(v)}
        values = self._visit_all(list(attributes.values()), Metadata(attrs=tuple(attributes)))
        self._overwritten.append((obj, _snapshot(obj)))
        write_attributes(obj, dict(zip(attributes, values, strict=True)))

    def _visit(self, obj: Any) -> Any:
        if not is_dynamo_compiling() and id(obj) in self._results:
            return self._results[id(obj)][1]
        node = node_of(type(obj))
        if node is not None:
            return self._remember(obj, self._visit_node(obj, node))
        try:
            return self._remember(obj, self._convert(self, obj))
        except ARRAY_ERRORS as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)

    def _visit_node(self, obj: Any, node: Node) -> Any:
        overwrites = self._in_place and node.mutable
        if overwrites:
            self._remember(obj, obj)
        children, old = node.flatten(obj)
        values = self._visit_all(children, old)
        metadata = self._visit_keys(old)
        if self._in_place and metadata is old and _identical(values, children):
            return obj
        rebuilt = node.unflatten(metadata, values)
        if not overwrites:
            return rebuilt
        self._overwritten.append((obj, _snapshot(obj)))
        _restore(obj, _snapshot(rebuilt))
        return obj

    def _visit_all(self, children: Sequence[Any], metadata: Metadata) -> list[Any]:
        if self._depth == MAX_DEPTH:
            raise too_deep()
        self._depth += 1
        values = []
        try:
            for child in children:
                values.append(self._visit(child))
        except Fault as fault:
            fault.prepend([metadata.path_keys(len(children))[len(values)]])
            raise
        self._depth -= 1
        return values

    def _visit_keys(self, old: Metadata) -> Metadata:
        keys = [key for key in old.keys or () if type(key) is not str and holds_arrays(key)]
        if not keys:
            return old
        new = dict(zip(keys, self._visit_all(keys, Metadata(tuple(keys))), strict=True))
        order = None if old.order is None else tuple(new.get(key, key) for key in old.order)
        renamed = tuple(new.get(key, key) for key in old.keys or ())
        return Metadata(renamed, old.attrs, old.static, order, old.extra)

    def _remember(self, obj: Any, result: Any) -> Any:
        if is_dynamo_compiling():  # taking an id would tie the graph to this one object
            return result
        # A cycle may have come round to `obj` and finished it first.
        return self._results.setdefault(id(obj), (obj, result))[1]


def _identical(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(left is right for left, right in zip(first, second, strict=True))


def _storage(obj: Any) -> Any:
    """The built-in class whose methods reach the raw items of `obj`, if it has any."""
    bases = (OrderedDict, dict, list, deque, set)
    return next((base for base in bases if isinstance(obj, base)), None)


def _snapshot(obj: Any) -> _Snapshot:
    base = _storage(obj)
    if base is None:
        return [], read_attributes(obj)
    return list(base.items(obj) if isinstance(obj, dict) else base.__iter__(obj)), read_attributes(
        obj
    )


def _restore(obj: Any, snapshot: _Snapshot) -> None:
    items, attributes = snapshot
    for name in read_attributes(obj):
        if name in slot_names(type(obj)):
            object.__delattr__(obj, name)
    if has_dict(type(obj)):
        dict.clear(obj.__dict__)
    base = _storage(obj)
    if base is not None:
        base.clear(obj)
        if isinstance(obj, dict):
            for key, value in items:
                base.__setitem__(obj, key, value)
        else:
            (base.update if base is set else base.extend)(obj, items)
    write_attributes(obj, attributes)
