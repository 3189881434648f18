"""Running a conversion: on a tree's leaves, or on a graph where objects are shared or plain.

A tree cannot express identity, cycles, tensors as keys, or the attributes of a plain object.
"""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias, TypeVar

from torch.compiler import is_compiling

from .builds import convert_distinct, flatten_unshared, stays, unflatten
from .classes import NumPyArray
from .conversion import Conversion
from .errors import ARRAY_ERRORS, MAX_DEPTH, Fault, located, too_deep
from .metadata import Metadata
from .nodes.base import CALL, RESHAPE, AnyNode, Flat
from .nodes.fields import unshared
from .objects import duplicate, entries_of, is_object_array, set_entries
from .paths import Attr, Path
from .registry import record_of
from .search import Search
from .tracing import Memo, identical

T = TypeVar("T")
# The parent's place and the key in it. A path is spelt out only for an error.
_Place: TypeAlias = tuple["_Place", Hashable] | None

_UNSEEN = object()
# Plain objects within more than this many others wait their turn, so a chain may have any length.
_MAX_NESTED_OBJECTS = 8


def convert_tree(tree: T, conversion: Conversion) -> T:
    flat = flatten_unshared(tree, conversion.enters)
    if flat is None:
        return Graph(conversion, in_place=False).run(tree)
    leaves, structure = flat
    convert_distinct(structure, leaves, conversion.convert, conversion.rule())
    converted: T = unflatten(structure, leaves)
    conversion.finish()
    return converted


class _State(NamedTuple):
    items: Flat[object] | None
    attributes: dict[str, object]


class Graph:
    """One pass of a `conversion` over the leaves and mapping keys, which visits each object once.

    With `in_place`, mutable nodes are overwritten, not rebuilt. If the pass fails, all that it
    overwrote is put back. If it is run on several roots, they go on sharing their parts.
    """

    def __init__(self, conversion: Conversion, *, in_place: bool) -> None:
        self._conversion = conversion
        self._fitting = conversion.rule()[1]
        self._in_place = in_place
        self._holds_arrays = Search(record_of).finds
        self._forget()

    def _forget(self) -> None:
        self._results: Memo[object] = Memo()
        self._overwritten: list[tuple[object, _State]] = []
        self._waiting: deque[tuple[object, _Place]] = deque()
        self._place: _Place = None
        self._nested_objects = 0
        self._opened_within: Memo[int] = Memo()  # how many plain objects, for each node

    def run(self, root: T) -> T:
        try:
            result = self._visit_all(root)
            self._conversion.finish()
        except BaseException:
            for obj, state in reversed(self._overwritten):
                self._write(obj, state)
            self._forget()
            raise
        return result  # type: ignore[return-value]

    def _visit_all(self, root: object) -> object:
        try:
            result = self._visit(root, None, 0)
            while self._waiting:
                self._enter(*self._waiting.popleft(), 0)
        except Fault as fault:
            fault.prepend(_path_to(self._place))
            raise
        return result

    def _visit(self, obj: object, place: _Place, depth: int) -> object:
        result = self._results.get(obj, _UNSEEN)
        if result is not _UNSEEN:
            return result
        self._place = place
        node = record_of(type(obj)).node
        if node is None:
            result = self._visit_leaf(obj, place, depth)
        else:
            # A cycle may come round to `obj` and finish it first.
            result = self._visit_node(obj, node, place, depth)
            result = self._results.get(obj, result)
        self._results.put(obj, result)
        return result

    def _visit_leaf(self, leaf: object, place: _Place, depth: int) -> object:
        if not self._conversion.enters(leaf):
            if is_compiling():
                self._conversion.place = "to", str(Path(_path_to(place)))
            try:
                return self._conversion.convert(leaf)
            except ARRAY_ERRORS as error:
                raise located(error, ())  # noqa: B904 (it sets the cause)
        if is_object_array(leaf):
            return self._visit_entries(leaf, place, depth)
        obj = duplicate(leaf, record_of(type(leaf)).attributes) if self._conversion.copies else leaf
        self._results.put(leaf, obj)
        if self._nested_objects < _MAX_NESTED_OBJECTS:
            self._enter(obj, place, depth)
        else:
            self._waiting.append((obj, place))
        return obj

    def _visit_entries(self, array: NumPyArray, place: _Place, depth: int) -> NumPyArray:
        result, entries = array.copy("K"), entries_of(array)
        self._results.put(array, result)
        set_entries(result, self._visit_each(entries, range(len(entries)), place, depth))
        return result

    def _enter(self, obj: object, place: _Place, depth: int) -> None:
        attributes = record_of(type(obj)).attributes
        old = attributes.read(obj)
        affected = {name: value for name, value in old.items() if self._conversion.affects(value)}
        self._nested_objects += 1
        values = self._visit_each(affected.values(), map(Attr, affected), place, depth)
        self._nested_objects -= 1
        if self._conversion.copies:
            attributes.write(obj, {name: unshared(value) for name, value in old.items()})
        else:
            self._overwritten.append((obj, _State(None, old)))
        attributes.write(obj, dict(zip(affected, values, strict=True)))

    def _visit_node(self, obj: object, node: AnyNode, place: _Place, depth: int) -> object:
        overwrites = self._in_place and node.mutable
        if overwrites:
            self._results.put(obj, obj)
        elif not self._in_place:
            # A cycle can be closed only at an object that keeps its identity.
            if self._opened_within.get(obj, -1) == self._nested_objects:
                raise too_deep()
            self._opened_within.put(obj, self._nested_objects)
        children, old = node.flatten_to_convert(obj, self._holds_arrays)
        writes = len(self._overwritten)
        values = self._visit_each(children, old.path_keys(len(children)), place, depth)
        metadata = self._visit_keys(old, place, depth)
        # A node may derive state from what lies deeper, as a TensorDict does its device.
        is_outdated = overwrites and node.kind == CALL and len(self._overwritten) > writes
        is_same = metadata is old and not is_outdated
        if self._in_place and is_same and all(map(identical, values, children)):
            return obj
        self._place = place
        rebuilt = node.unflatten(metadata, values)
        if not overwrites:
            return rebuilt
        self._overwritten.append((obj, self._read(obj)))
        restore = node.restorer(obj)
        self._write(obj, self._read(rebuilt))
        if restore is not None:
            restore()
        return obj

    def _visit_each(
        self, children: Iterable[object], keys: Iterable[Hashable], place: _Place, depth: int
    ) -> list[object]:
        if depth == MAX_DEPTH:
            raise too_deep()
        results = []
        for child, key in zip(children, keys, strict=True):
            is_done = stays(child, self._fitting)
            results.append(child if is_done else self._visit(child, (place, key), depth + 1))
        return results

    def _visit_keys(self, old: Metadata[object], place: _Place, depth: int) -> Metadata[object]:
        keys = [key for key in old.keys or () if type(key) is not str and self._holds_arrays(key)]
        if not keys:
            return old
        new = dict(zip(keys, self._visit_each(keys, keys, place, depth), strict=True))
        order = None if old.order is None else tuple([new.get(key, key) for key in old.order])
        renamed = tuple([new.get(key, key) for key in old.keys or ()])
        return Metadata(renamed, old.attrs, old.static, order, old.extra)

    def _read(self, obj: object) -> _State:
        record = record_of(type(obj))
        attributes = record.attributes.read(obj)
        if record.items is None:
            return _State(None, attributes)
        items, metadata = record.items.flatten(obj, RESHAPE, self._holds_arrays)
        return _State((list(items), metadata), attributes)

    def _write(self, obj: object, state: _State) -> None:
        record = record_of(type(obj))
        record.attributes.clear(obj)
        if record.items is not None and state.items is not None:
            record.items.refill(obj, state.items[1], state.items[0])
        record.attributes.write(obj, state.attributes)


def _path_to(place: _Place) -> list[Hashable]:
    keys = []
    while place is not None:
        place, key = place
        keys.append(key)
    return keys[::-1]
