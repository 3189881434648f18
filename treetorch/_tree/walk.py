# cython: annotation_typing=False, infer_types=True, wraparound=False
"""The walk: taking trees apart and putting them together, by the kind in each class's record.

Cython compiles this file as `compiled_walk`, with the C types in `compiled_walk.pxd`. That build
takes no negative index. Call the walk through `builds.py`, which chooses between the two.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from .classes import SCALAR_TYPES
from .conversion import Fitting, TensorRule
from .errors import (
    ARRAY_ERRORS,
    MAX_DEPTH,
    MAX_REPEATED_ENTRIES,
    Fault,
    kind_differs,
    located,
    structure_differs,
    too_deep,
    too_repetitive,
)
from .nodes.base import (
    CALL,
    DICT,
    FIELDS,
    LEAF,
    LIST,
    NONE,
    SLOTS,
    TREE,
    TUPLE,
    Children,
    Flat,
    Purpose,
)
from .record import SEALED, Record
from .registry import BUILTIN_RECORDS, record_of
from .search import Search
from .structure import (
    Branch,
    DictLayout,
    Group,
    IsLeaf,
    IsNamed,
    StandIn,
    Structure,
    as_metadata,
    count_leaves,
    keys_of,
    leaf_paths,
)

# A tree of fewer entries is cheap to refuse at the limit on depth, whatever it repeats.
_MEASURE_FROM = 1 << 18
_SMALLEST_NOTED = 64
_UNDER_WAY = -1
# The subtrees of a small node that has only leaves, by their number. Nothing writes to subtrees.
_ONLY_LEAVES: list[list[Structure]] = [[None] * arity for arity in range(32)]


def flatten(
    tree: object, is_leaf: IsLeaf = None, purpose: Purpose = TREE, /
) -> tuple[list[Any], Structure]:
    walk = _Walk(is_leaf, purpose)
    structure = walk.one(tree, 0)
    if walk.restarts():
        structure = walk.one(tree, 0)
    return walk.leaves, structure


def flatten_many(
    trees: Group,
    is_leaf: IsLeaf = None,
    purpose: Purpose = TREE,
    is_named: IsNamed = None,
    stand_in: StandIn = None,
    /,
) -> tuple[list[Group], Structure]:
    """For each leaf of the first tree, the group of what every tree has there.

    The nodes are checked to agree. What stands opposite a leaf is for the caller to judge, and
    `is_leaf` is shown a whole group at once. The walk also ends at each path that `is_named`.
    `stand_in` may give the children of a value that is unlike the node opposite it.
    """
    if is_named is not None and is_named(()):
        return [trees], None
    walk = _Walk(is_leaf, purpose)
    walk.is_named, walk.stand_in = is_named, stand_in
    structure = walk.many(trees, 0)
    if walk.restarts():
        structure = walk.many(trees, 0)
    return walk.leaves, structure


def flatten_unshared(
    tree: object, needs_graph: Callable[[object], bool], /
) -> tuple[list[object], Structure] | None:
    """`flatten` with no regard to order, or None if a tree cannot say all that is there.

    That is a container that appears twice, a key that may hold tensors, or a leaf that
    `needs_graph`, which is not asked about tensors and scalars.
    """
    walk = _Walk(None, TREE)
    # It stops at the first repeat, so there is nothing to measure.
    walk.sorts, walk.seen, walk.is_measured = False, set(), True
    try:
        structure = walk.one(tree, 0)
    except _NoTreeError:
        return None
    for leaf in walk.leaves:
        if type(leaf) is not Tensor and type(leaf) not in SCALAR_TYPES and needs_graph(leaf):
            return None
    return walk.leaves, structure


def flatten_up_to(structure: Structure, tree: object, /) -> list[object]:
    """What `tree` has at each leaf of `structure`."""
    walk = _Walk(None, TREE)
    walk.along(structure, tree, False)
    return walk.leaves


def spread_prefix(prefix: object, structure: Structure, is_leaf: IsLeaf = None, /) -> list[object]:
    """For each leaf of `structure`, the leaf of `prefix` that stands at or above it."""
    walk = _Walk(is_leaf, TREE)
    walk.along(structure, prefix, True)
    return walk.leaves


def convert_distinct(
    structure: Structure,
    leaves: list[Any],
    convert: Callable[[object], object],
    rule: TensorRule,
    /,
) -> None:
    """Replace each distinct leaf but the scalars: a plain tensor by `rule`, others by `convert`."""
    change, fitting, doubtful = rule
    has_doubts = len(doubtful) > 0
    results: dict[int, object] = {}
    position = 0
    try:
        for position in range(len(leaves)):
            leaf = leaves[position]
            if stays(leaf, fitting):
                continue
            address = id(leaf)
            result = results.get(address)
            if result is None:
                is_plain = type(leaf) is Tensor and not (has_doubts and leaf.dtype in doubtful)
                result = results[address] = change(leaf) if is_plain else convert(leaf)
            leaves[position] = result
    except ARRAY_ERRORS as error:
        raise located(error, leaf_paths(structure)[position])  # noqa: B904 (it sets the cause)


def stays(leaf: object, fitting: Fitting, /) -> bool:
    """Whether `leaf` is a scalar, or a plain tensor that has the `fitting` attributes."""
    if type(leaf) is not Tensor:
        return type(leaf) in SCALAR_TYPES
    for attribute in fitting:
        found = getattr(leaf, attribute[0])
        if found is not attribute[1] and found != attribute[1]:
            return False
    return len(fitting) > 0


def are_scalars(values: Sequence[object], /) -> bool:
    """Whether they are all Python numbers, text, bytes or None."""
    scalar_class = None
    for value in values:
        if type(value) is not scalar_class:
            scalar_class = type(value)
            if scalar_class not in SCALAR_TYPES:
                return False
    return True


def unflatten(structure: Structure, leaves: list[Any], /) -> Any:
    return leaves[0] if structure is None else _build(structure, leaves, 0)


def unflatten_many(
    structure: Structure, groups: Sequence[Sequence[object]], count: int, /
) -> list[Any]:
    """`count` trees, from a group of that length for each leaf."""
    if structure is None:
        return list(groups[0])
    leaves: list[object] = [None] * len(groups)
    trees = []
    for position in range(count):
        for place in range(len(groups)):
            leaves[place] = groups[place][position]
        trees.append(_build(structure, leaves, 0))
    return trees


class _NoTreeError(Exception):
    pass


class _Walk:
    """The state of one pass down a tree, or down several side by side."""

    def __init__(self, is_leaf: IsLeaf, purpose: Purpose) -> None:
        self.is_leaf = is_leaf
        self.is_named: IsNamed = None
        self.path: tuple[Hashable, ...] = ()  # kept only for `is_named`
        self.stand_in: StandIn = None
        self.purpose = purpose
        self.sorts = purpose == TREE
        self.leaves: list[Any] = []
        self.seen: set[int] | None = None  # the nodes, if none may appear twice
        # What was met before, and is likely to come again.
        self.records: dict[type, Record] = {}
        self.leaf_class: type | None = None
        self.layouts: dict[int, DictLayout] = {}  # of the last dict of each length
        self.search: Search | None = None
        # These describe the node last taken apart. To return them would cost a tuple for each.
        self.kind = LEAF
        self.metadata: Any = None
        # A large tree is measured first, passing over what it repeats: see `passes_over`.
        self.size = 0
        self.repeated = 0
        self.is_measured = False
        self.sizes: dict[int, tuple[int, object]] = {}

    def one(self, obj: object, depth: int) -> Structure:
        record = self.record(type(obj))
        kind = record.kind
        if self.ends_at(obj, kind, obj):
            return None
        size_before, start = self.size, len(self.leaves)
        if self.passes_over(obj, depth):
            return None
        # The children of most nodes are all leaves, and are then where they belong.
        self.take_apart(obj, record, kind, self.leaves)
        kind, metadata, arity = self.kind, self.metadata, len(self.leaves) - start
        self.size += arity
        if self.seen is not None:
            self.require_tree(obj, record, arity, self.seen)
        if arity < len(_ONLY_LEAVES) and self.are_leaves(start):
            subtrees = _ONLY_LEAVES[arity]
        else:
            subtrees = self.leaves[start:]
            del self.leaves[start:]
            self.descend(subtrees, False, kind, metadata, depth)
        self.note_size(obj, size_before)
        return kind, record, metadata, subtrees, len(self.leaves) - start

    def many(self, objs: Group, depth: int) -> Structure:
        first = objs[0]
        record = self.record(type(first))
        read_as = record.kind
        if self.ends_at(first, read_as, objs):
            return None
        size_before, start = self.size, len(self.leaves)
        if self.passes_over(first, depth):
            return None
        children: list[object] = []  # of one object after another
        self.take_apart(first, record, read_as, children)
        kind, metadata, arity = self.kind, self.metadata, len(children)
        self.size += arity * len(objs)
        names = _names_to_read(record, kind, metadata)
        usual = None if names is None else type(first)
        end = arity
        for position in range(1, len(objs)):
            obj = objs[position]
            end += arity
            if type(obj) is usual and _read(read_as, obj, names, children) and len(children) == end:
                continue
            del children[end - arity :]
            if self.stand_in is not None:
                given = self.stand_in(first, as_metadata(kind, metadata), arity, obj)
                if given is not None:
                    children += given
                    continue
            if not record.accepts(self.record(type(obj)), self.purpose):
                raise kind_differs(position, obj, first)
            children += self.align(obj, record, kind, metadata, children[:arity], position)
        groups: list[Any] = [_every(arity, place, children) for place in range(arity)]
        self.descend(groups, True, kind, metadata, depth)
        self.note_size(first, size_before)
        return kind, record, metadata, groups, len(self.leaves) - start

    def ends_at(self, obj: object, kind: int, leaf: object) -> bool:
        """Append `leaf`, which is `obj` or its group, unless `obj` is to be taken apart."""
        if kind == LEAF:
            self.leaf_class = type(obj)
        elif self.is_leaf is None or not self.is_leaf(leaf):
            return False
        self.leaves.append(leaf)
        return True

    def are_leaves(self, start: int) -> bool:
        """Whether what was appended from `start` on needs no taking apart."""
        for place in range(start, len(self.leaves)):
            cls = type(self.leaves[place])
            if cls is not self.leaf_class:
                if self.record(cls).kind != LEAF:
                    return False
                self.leaf_class = cls
        return True

    def descend(
        self, children: list[Any], are_groups: bool, kind: int, metadata: object, depth: int
    ) -> None:
        """Walk each of the children, and put its structure in its place."""
        place = 0
        keys = () if self.is_named is None else as_metadata(kind, metadata).path_keys(len(children))
        try:
            for place in range(len(children)):
                child = children[place]
                if type(child[0] if are_groups else child) is self.leaf_class:
                    self.leaves.append(child)
                    children[place] = None
                elif self.is_named is not None:
                    children[place] = self.unless_named(child, keys[place], depth + 1)
                elif are_groups:
                    children[place] = self.many(child, depth + 1)
                else:
                    children[place] = self.one(child, depth + 1)
        except Fault as fault:
            fault.prepend([as_metadata(kind, metadata).path_keys(len(children))[place]])
            raise

    def unless_named(self, objs: Group, key: Hashable, depth: int) -> Structure:
        outer, structure = self.path, None
        self.path = (*outer, key)
        if self.is_named is not None and self.is_named(self.path):
            self.leaves.append(objs)
        else:
            structure = self.many(objs, depth)
        self.path = outer
        return structure

    def along(self, structure: Structure, obj: object, is_prefix: bool) -> None:
        """Follow `structure` down `obj`. A prefix may end above its leaves, but not below."""
        if is_prefix and self.ends_at(obj, self.record(type(obj)).kind, obj):
            self.leaves += [self.leaves.pop()] * count_leaves(structure)
            return
        if structure is None:
            if is_prefix:
                raise structure_differs(obj, None)
            self.leaves.append(obj)
            return
        kind, record, metadata, subtrees, _ = structure
        children: list[object] = []
        names = _names_to_read(record, kind, metadata)
        is_usual = names is not None and type(obj) is record.cls
        is_read = is_usual and _read(record.kind, obj, names, children)
        if not is_read or len(children) != len(subtrees):
            if not record.accepts(self.record(type(obj)), self.purpose):
                raise structure_differs(obj, record.cls)
            children[:] = self.align(obj, record, kind, metadata, [None] * len(subtrees), 1)
        place = 0
        try:
            for place in range(len(subtrees)):
                self.along(subtrees[place], children[place], is_prefix)
        except Fault as fault:
            fault.prepend([keys_of(structure)[place]])
            raise

    def record(self, cls: type) -> Record:
        record = BUILTIN_RECORDS.get(cls)
        if record is None:
            record = self.records.get(cls)
        if record is None:
            record = self.records[cls] = record_of(cls)
        return record

    def take_apart(self, obj: Any, record: Record, kind: int, children: list[object]) -> None:
        """Append the children of a node, and set its `kind` and `metadata`."""
        start = len(children)
        self.kind = kind
        if kind == DICT:
            if self.take_dict_apart(obj, children):
                return
        elif kind != CALL:
            self.metadata = record.usual
            if _read(kind, obj, self.metadata.attrs, children):
                return
        self.kind = CALL
        children[start:], self.metadata = self.ask_node(obj, record)

    def take_dict_apart(self, obj: dict[Any, object], children: list[object]) -> bool:
        """Stops at a key that is not text. Dicts of the very same keys share a layout."""
        start = len(children)
        layout = self.layouts.get(len(obj))
        order = [""] * len(obj) if layout is None else layout[1]
        place = 0
        for key, value in obj.items():
            if type(key) is not str:
                return False
            if layout is not None and key is not order[place]:
                layout, order = None, order[:]
            if layout is None:
                order[place] = key
            children.append(value)
            place += 1  # noqa: SIM113 (with `enumerate`, Cython would make an iterator)
        if layout is None:
            layout = self.layouts[len(obj)] = _layout_of(obj, order, self.sorts)
        keys = layout[0]
        if keys is not order:
            for place in range(len(keys)):
                children[start + place] = obj[keys[place]]
        self.metadata = layout
        return True

    def ask_node(self, obj: object, record: Any) -> Flat[object]:
        if self.search is None:
            self.search = Search(record_of)
        flat: Flat[object] = (
            record.node.flatten(obj, self.purpose, self.search.finds)
            if self.seen is None
            else record.node.flatten_to_convert(obj, self.search.finds)
        )
        return flat

    def align(
        self, obj: object, record: Any, kind: int, metadata: object, model: Children, position: int
    ) -> Children:
        """The children of `obj`, in the order of those of the `model` that it stands opposite."""
        found = self.ask_node(obj, self.record(type(obj)))
        aligned: Children = record.node.align((model, as_metadata(kind, metadata)), found, position)
        return aligned

    def require_tree(self, obj: object, record: Any, arity: int, seen: set[int]) -> None:
        if arity or record.node.mutable:  # None and `()` are everywhere
            count = len(seen)
            seen.add(id(obj))
            if len(seen) == count:
                raise _NoTreeError
        if self.kind == CALL:
            for key in self.metadata.keys or ():
                if self.record(type(key)).role != SEALED:
                    raise _NoTreeError

    def passes_over(self, obj: object, depth: int) -> bool:
        """Hold a node to the limits, and say whether it was measured before."""
        if depth == MAX_DEPTH:
            raise too_deep()
        if self.size < _MEASURE_FROM or self.is_measured:
            return False
        noted = self.sizes.get(id(obj))
        if noted is None:
            self.sizes[id(obj)] = (_UNDER_WAY, obj)
            return False
        if noted[0] == _UNDER_WAY:
            raise too_deep()
        self.size += noted[0]
        self.repeated += noted[0]
        if self.repeated > MAX_REPEATED_ENTRIES:
            raise too_repetitive()
        return True

    def note_size(self, obj: object, size_before: int) -> None:
        if size_before < _MEASURE_FROM or self.is_measured:
            return
        if self.size - size_before < _SMALLEST_NOTED:
            del self.sizes[id(obj)]
        else:
            self.sizes[id(obj)] = (self.size - size_before, obj)

    def restarts(self) -> bool:
        """Whether nodes were passed over. If so, the next pass is a whole one."""
        if self.repeated:
            self.is_measured, self.leaves = True, []
        return self.is_measured


def _every(step: int, start: int, values: list[object]) -> list[object]:
    if len(values) == 2 * step:  # of two trees, which a slice takes three times as long for
        return [values[start], values[start + step]]
    return values[start::step]


def _layout_of(obj: dict[str, object], order: list[str], sorts: bool) -> DictLayout:
    if sorts:
        keys = order[:]
        keys.sort()
        if keys != order:
            return keys, order, dict.fromkeys(obj)
    return order, order, None


def _names_to_read(record: Record, kind: int, metadata: Any) -> Sequence[Hashable] | None:
    """What to `_read` from other objects of the class, or None if its node must be asked."""
    names: Sequence[Hashable] | None
    if kind == DICT:
        names = metadata[0]
    elif record.kind == CALL or metadata.static or (record.kind == SLOTS and kind == CALL):
        names = None
    else:
        names = metadata.keys if record.kind == DICT else metadata.attrs
    return names


def _read(kind: int, obj: Any, names: Any, children: list[object]) -> bool:
    """Append the children of `obj`. If they have names, say whether it has these and no others."""
    if kind == DICT:  # the commonest kind comes first
        store = obj
    elif kind == FIELDS:
        store = obj.__dict__
    elif kind == SLOTS:
        try:
            for name in names:
                children.append(getattr(obj, name))
        except AttributeError:
            return False
        return True
    else:
        children.extend(() if kind == NONE else obj)
        return True
    if len(store) != len(names):
        return False
    try:
        for name in names:
            children.append(store[name])
    except KeyError:
        return False
    return True


def _build(branch: Branch, leaves: list[object], start: int) -> object:
    kind, record, metadata, subtrees, _ = branch
    if kind == DICT:  # it is filled at once, which spares a list
        keys, _, blank = metadata
        items = {} if blank is None else blank.copy()
    else:
        children: list[object] = [None] * len(subtrees)
    for place in range(len(subtrees)):
        subtree = subtrees[place]
        if subtree is None:
            child, count = leaves[start], 1
        else:
            try:
                child, count = _build(subtree, leaves, start), subtree[4]
            except Fault as fault:
                fault.prepend([keys_of(branch)[place]])
                raise
        start += count
        if kind == DICT:
            items[keys[place]] = child
        else:
            children[place] = child
    return items if kind == DICT else _put_together(kind, record, metadata, children)


def _put_together(kind: int, record: Any, metadata: Any, children: list[object]) -> object:
    if kind == LIST:
        return children
    if kind == TUPLE:
        return tuple(children) if record.cls is tuple else tuple.__new__(record.cls, children)
    if kind == NONE:
        return None
    if kind == CALL:
        return record.node.unflatten(metadata, children)
    obj, names, has_own_setattr = object.__new__(record.cls), metadata.attrs, record.has_own_setattr
    for place in range(len(children)):
        if has_own_setattr:
            object.__setattr__(obj, names[place], children[place])
        else:
            setattr(obj, names[place], children[place])
    return obj
