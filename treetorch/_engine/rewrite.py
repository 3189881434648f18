"""Replacing the leaves of an object graph, which unlike a tree has sharing, cycles and identity."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .attributes import has_dict, read_attributes, slot_names, write_attributes
from .contents import holds_arrays
from .errors import ARRAY_ERRORS, MAX_DEPTH, Fault, located, too_deep
from .metadata import Metadata
from .nodes.base import Node
from .paths import Attr
from .registry import node_of

_Snapshot = tuple[list[Any], dict[str, Any]]


class TensorRule(NamedTuple):
    """What becomes of a tensor: `change(tensor)`, or itself if `read(tensor) == fitting`."""

    change: Callable[[Tensor], Any]
    read: Callable[[Tensor], Any] = type
    fitting: Any = None


_NO_RULE: Any = (None, None, None)


class Rewriter:
    """One pass of `convert` over the leaves and mapping keys of a graph.

    Each object is visited once. With `in_place`, mutable nodes are overwritten, not rebuilt.
    If the pass fails, all that it overwrote is put back. A `rule` is a shortcut, which does to a
    plain tensor what `convert` would.
    """

    def __init__(
        self,
        convert: Callable[["Rewriter", Any], Any],
        rule: TensorRule | None = None,
        *,
        in_place: bool = False,
    ) -> None:
        self._convert = convert
        self._in_place = in_place
        # Taking an id would tie a compiled graph to that one object.
        self._is_eager = not is_dynamo_compiling()
        self._rule = rule if rule is not None and self._is_eager else _NO_RULE
        self._opens_copies = self._is_eager and not in_place
        self._depth = 0
        self._results: dict[int, Any] = {}
        self._sources: list[Any] = []  # kept, so that their ids cannot be reused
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
        self._visit_entries(attributes, attributes.items(), Attr)
        self._overwritten.append((obj, _snapshot(obj)))
        write_attributes(obj, attributes)

    def _visit(self, obj: Any) -> Any:
        if self._is_eager and id(obj) in self._results:
            return self._results[id(obj)]
        node = node_of(type(obj))
        if node is not None:
            opened = node.open_copy(obj) if self._opens_copies else None
            if opened is None:
                return self._remember(obj, self._visit_node(obj, node))
            copy, children = opened
            self._visit_entries(children, children.items(), str if copy is children else Attr)
            return self._remember(obj, copy)
        try:
            return self._remember(obj, self._convert(self, obj))
        except ARRAY_ERRORS as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)

    def _visit_node(self, obj: Any, node: Node) -> Any:
        overwrites = self._in_place and node.mutable
        if overwrites:
            self._remember(obj, obj)
        children, old = node.flatten(obj)
        values = list(children)
        self._sources.append(tuple(children))  # a node may have made them just now
        self._visit_entries(values, enumerate(children), lambda i: old.path_keys(len(values))[i])
        metadata = self._visit_keys(old)
        if self._in_place and metadata is old and _identical(values, children):
            return obj
        rebuilt = node.unflatten(metadata, values)
        if not overwrites:
            return rebuilt
        self._overwritten.append((obj, _snapshot(obj)))
        _restore(obj, _snapshot(rebuilt))
        return obj

    def _visit_entries(
        self, store: Any, entries: Iterable[tuple[Any, Any]], path_key: Callable[[Any], Any]
    ) -> None:
        """Put the result for each `(key, child)` in `store[key]`, which holds the child now."""
        if self._depth == MAX_DEPTH:
            raise too_deep()
        self._depth += 1
        change, read, fitting = self._rule
        results = self._results
        try:
            for key, child in entries:
                if type(child) is not Tensor or change is None:
                    store[key] = self._visit(child)
                elif read(child) != fitting:
                    address = id(child)
                    if address in results:
                        store[key] = results[address]
                        continue
                    try:
                        store[key] = results[address] = change(child)
                    except ARRAY_ERRORS as error:
                        raise located(error, ())  # noqa: B904 (it sets the cause)
        except Fault as fault:
            fault.prepend([path_key(key)])
            raise
        self._depth -= 1

    def _visit_keys(self, old: Metadata) -> Metadata:
        new = {key: key for key in old.keys or () if type(key) is not str and holds_arrays(key)}
        if not new:
            return old
        self._visit_entries(new, new.items(), lambda key: key)
        order = None if old.order is None else tuple(new.get(key, key) for key in old.order)
        renamed = tuple(new.get(key, key) for key in old.keys or ())
        return Metadata(renamed, old.attrs, old.static, order, old.extra)

    def _remember(self, obj: Any, result: Any) -> Any:
        if not self._is_eager:
            return result
        self._sources.append(obj)
        # A cycle may have come round to `obj` and finished it first.
        return self._results.setdefault(id(obj), result)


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
    items = base.items(obj) if isinstance(obj, dict) else base.__iter__(obj)
    return list(items), read_attributes(obj)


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
