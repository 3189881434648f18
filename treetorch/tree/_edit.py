"""Splitting a tree in two, putting it together, and replacing a part."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from .._tree.builds import flatten, flatten_many, spread_prefix, unflatten
from .._tree.equality import same
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.structure import Group, IsLeaf, Structure, count_leaves, each_leaf, keys_of, node_paths

T = TypeVar("T")


@verb
def partition(tree: T, filter_spec: object, *, is_leaf: IsLeaf = None) -> tuple[T, T]:
    """Two trees like `tree`: the leaves that match, and the others. Each has None for the rest.

    Args:
        tree: Any tree.
        filter_spec: A function of a leaf, a bool, or a prefix of `tree` with those as leaves.
        is_leaf: Nodes to take as leaves.

    Examples:
        >>> tt.tree.partition({"w": torch.ones(1), "act": "relu"}, torch.is_tensor)
        ({'w': tensor([1.]), 'act': None}, {'w': None, 'act': 'relu'})
    """
    leaves, structure = flatten(tree, is_leaf)
    filters = each_leaf(structure, _check_filter, spread_prefix(filter_spec, structure))
    pairs = [
        (leaf, None) if (test(leaf) if callable(test) else test) else (None, leaf)
        for leaf, test in zip(leaves, filters, strict=True)
    ]
    matching, others = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return unflatten(structure, matching), unflatten(structure, others)


def _check_filter(test: object) -> bool | Callable[[object], object]:
    if not (isinstance(test, bool) or callable(test)):
        raise Fault("bad filter_spec", f"{brief(test)} is neither a bool nor a function.")
    return test


@verb
def combine(*trees: T, is_leaf: IsLeaf = None) -> T:
    """Undo `partition`: each place gets the first value that is not None.

    Examples:
        >>> tt.tree.combine({"w": 1, "act": None}, {"w": None, "act": "relu"})
        {'w': 1, 'act': 'relu'}
    """
    if not trees:
        raise BadArgument(ValueError, "pass at least one tree.")
    return _combine(trees, is_leaf)  # type: ignore[return-value]


def _combine(trees: Sequence[object], is_leaf: IsLeaf) -> object:
    present = [tree for tree in trees if tree is not None]
    if len(present) < 2:
        return present[0] if present else None

    def ends_here(values: Group) -> bool:
        return any(x is None for x in values) or (is_leaf is not None and is_leaf(values[0]))

    def merge(values: Group) -> object:
        return _combine(values, is_leaf) if any(x is None for x in values) else values[0]

    groups, structure = flatten_many(present, ends_here)
    return unflatten(structure, each_leaf(structure, merge, groups))


@verb
def at(tree: T, path: object, value: object) -> T:
    """A copy of `tree` with `value` at `path`, which may lead to a leaf, a subtree or None.

    `path` is a tuple of keys, one key, or a string: dotted, or as error messages spell it.

    Examples:
        >>> tt.tree.at({"layers": [{"w": 1}, {"w": 2}]}, "layers.1.w", 5)
        {'layers': [{'w': 1}, {'w': 5}]}
    """
    leaves, structure = flatten(tree)
    name = tuple(path) if isinstance(path, list) else path
    paths = [known for known, _, _ in node_paths(structure)]
    matches = [known for known in paths if name in known.spellings()]
    if not matches:
        names = [known.dotted() for known in paths[1:21]]
        raise Fault(f"{path!r} matches nothing", f"the paths are {names}.")
    if len(matches) > 1:
        raise Fault(
            f"{path!r} is ambiguous", f"it fits {matches[1]} too. Pass a tuple.", matches[0]
        )
    pruned, span = _prune(structure, matches[0], 0)
    leaves[span] = [value]
    return unflatten(pruned, leaves)  # type: ignore[no-any-return]


def _prune(structure: Structure, path: Sequence[Hashable], start: int) -> tuple[Structure, slice]:
    """The structure with a leaf at `path`, and the span of the leaves that stood there."""
    if structure is None or not path:
        return None, slice(start, start + count_leaves(structure))
    kind, record, metadata, children, _ = structure
    is_on_path = [type(key) is type(path[0]) and same(key, path[0]) for key in keys_of(structure)]
    place = is_on_path.index(True)
    start += sum(map(count_leaves, children[:place]))
    child, span = _prune(children[place], path[1:], start)
    children = [*children[:place], child, *children[place + 1 :]]
    return (kind, record, metadata, children, sum(map(count_leaves, children))), span
