"""Whether an object holds arrays anywhere, also where no tree shows them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .classes import SCALAR_TYPES
from .errors import MAX_DEPTH, too_deep
from .nodes.base import RESHAPE, TREE
from .nodes.custom import CustomNode
from .objects import entries_of, is_object_array
from .record import DATA, OPEN, Record, Role
from .tracing import Memo

# What is known of an object. From 0 up, it is its place among the undecided.
_UNSEEN, _HOLDS, _BARE = -1, -2, -3


class Search:
    """Looks through attributes, items, keys and children for an object whose `role` is `DATA`.

    It looks into each object once, however often it is asked. So it serves for one call of a verb.
    """

    _is_started = False  # most calls make a search and have nothing to ask it

    def __init__(self, record_of: Callable[[type], Record]) -> None:
        self.record_of = record_of

    def role(self, record: Record) -> Role:
        return record.role

    def counts(self, found: Any) -> bool:
        """Whether an object whose role is `DATA` is one that is looked for."""
        return True

    def parts(self, obj: object, record: Record) -> Iterable[object]:
        """What to look into next. It is empty, and so false, if there is nothing."""
        stored = self.stored_parts(obj, record)
        if isinstance(record.node, CustomNode):
            return itertools.chain(stored, self._computed_parts(obj, record.node))
        return () if SCALAR_TYPES.issuperset(map(type, stored)) else stored

    def stored_parts(self, obj: object, record: Record) -> Sequence[object]:
        if is_object_array(obj):
            return entries_of(obj)
        attributes = record.attributes.read(obj)
        if record.items is None:
            return list(attributes.values())
        items, metadata = record.items.flatten(obj, RESHAPE, self.finds)
        if not (attributes or metadata.keys):  # a long list is not copied
            return items
        return [*attributes.values(), *(metadata.keys or ()), *items]

    def _computed_parts(self, obj: object, node: CustomNode) -> Iterator[object]:
        """A flatten function can reach what no attribute holds, and make new nodes without end."""
        self._computed_depth += 1
        if self._computed_depth > MAX_DEPTH:
            raise too_deep()
        yield from node.flatten(obj, TREE, self.finds)[0]
        self._computed_depth -= 1

    def finds(self, root: object) -> bool:
        if type(root) in SCALAR_TYPES:
            return False
        if not self._is_started:
            self._start()
        # Gabow's search for strong components: the objects of a cycle are decided together.
        self._computed_depth: int = 0
        undecided: list[object] = []
        component_starts: list[int] = []
        path: list[tuple[Iterator[object], int]] = [(iter((root,)), _UNSEEN)]
        while path:
            remaining, place = path[-1]
            for obj in remaining:
                record, role = self._classes.get(type(obj)) or self._meet(type(obj))
                known = self._known.get(obj, _UNSEEN) if role == OPEN else _BARE
                if known == _HOLDS or (role == DATA and self.counts(obj)):
                    self._decide(undecided, 0, _HOLDS)
                    return True
                if known == _UNSEEN:
                    parts = self.parts(obj, record)
                    self._known.put(obj, len(undecided) if parts else _BARE)
                    if parts:
                        component_starts.append(len(undecided))
                        path.append((iter(parts), len(undecided)))
                        undecided.append(obj)
                        break
                while known >= 0 and component_starts[-1] > known:
                    component_starts.pop()
            else:
                path.pop()
                if component_starts and component_starts[-1] == place:
                    self._decide(undecided, component_starts.pop(), _BARE)
        return False

    def _start(self) -> None:
        self._is_started = True
        self._classes: dict[type, tuple[Record, Role]] = {}
        self._known: Memo[int] = Memo()

    def _meet(self, cls: type) -> tuple[Record, Role]:
        record = self.record_of(cls)
        met = self._classes[cls] = (record, self.role(record))
        return met

    def _decide(self, undecided: list[object], start: int, verdict: int) -> None:
        while len(undecided) > start:
            self._known.put(undecided.pop(), verdict)
