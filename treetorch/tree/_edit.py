"""Splitting a tree in two, putting it together, and replacing a part."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from .._tree.builds import flatten, flatten_many, unflatten
from .._tree.equality import same
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.names import ambiguous_name
from .._tree.paths import spelt
from .._tree.registry import is_node
from .._tree.structure import (
    Group,
    IsLeaf,
    Structure,
    children_of,
    count_leaves,
    each_leaf,
    keys_of,
    metadata_of,
    node_paths,
    path_along,
)
from ._traversal import Test, choice, is_class, leaf_test

# The number of the child to take at each level, from the root down.
_Trail = tuple[int, ...]

T = TypeVar("T")


@verb
def partition(tree: T, filter_spec: object, *, is_leaf: Test = None) -> tuple[T, T]:
    """Two trees like `tree`: the leaves that match, and the others. Each has None for the rest.

    Args:
        tree: Any tree.
        filter_spec: A class, a function of a leaf, a bool, or a prefix of `tree` with those as
            leaves. An instance of such a class matches whole, even if it is a node.
        is_leaf: Nodes to take as leaves.

    Examples:
        >>> tt.tree.partition({"w": torch.ones(1), "act": "relu"}, torch.Tensor)
        ({'w': tensor([1.]), 'act': None}, {'w': None, 'act': 'relu'})
    """
    ends = leaf_test(is_leaf)

    def is_whole(pair: Group) -> bool:
        subtree, test = pair
        if not is_node(test) or (type(test) is tuple and _are_classes(test, subtree)):
            return True
        return ends is not None and ends(subtree)

    pairs, structure = flatten_many([tree, filter_spec], is_whole)
    each_leaf(structure, _check_filter, pairs)
    halves = [_partition(subtree, test, ends) for subtree, test in pairs]
    matching, others = [half[0] for half in halves], [half[1] for half in halves]
    return unflatten(structure, matching), unflatten(structure, others)


def _are_classes(tests: tuple[object, ...], subtree: object) -> bool:
    """Opposite a tuple, a tuple is a prefix."""
    return type(subtree) is not tuple and len(tests) > 0 and all(isinstance(x, type) for x in tests)


def _check_filter(pair: Group) -> None:
    subtree, test = pair
    is_test = isinstance(test, bool) or callable(test) or is_class(test)
    if not (_are_classes(test, subtree) if isinstance(test, tuple) else is_test):
        raise Fault("bad filter_spec", f"{brief(test)} is not a class, a function or a bool.")


def _partition(tree: object, test: Any, is_leaf: IsLeaf) -> tuple[object, object]:
    is_chosen, ends = choice(
        "filter_spec", (lambda _: test) if type(test) is bool else test, is_leaf
    )
    leaves, structure = flatten(tree, ends)
    pairs = [(leaf, None) if is_chosen(leaf) else (None, leaf) for leaf in leaves]
    matching, others = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return unflatten(structure, matching), unflatten(structure, others)


@verb
def combine(*trees: T, is_leaf: Test = None) -> T:
    """Undo `partition`: each place gets the first value that is not None.

    Examples:
        >>> tt.tree.combine({"w": 1, "act": None}, {"w": None, "act": "relu"})
        {'w': 1, 'act': 'relu'}
    """
    if not trees:
        raise BadArgument(ValueError, "pass at least one tree.")
    return _combine(trees, leaf_test(is_leaf))  # type: ignore[return-value]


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

    `path` is a tuple of keys, one key, or a string: dotted, or as error messages spell it. A
    negative position counts from the end.

    Examples:
        >>> tt.tree.at({"layers": [{"w": 1}, {"w": 2}]}, "layers.1.w", 5)
        {'layers': [{'w': 1}, {'w': 5}]}
    """
    leaves, structure = flatten(tree)
    trails = _trails(structure, path)
    if not trails:
        names = [known.dotted() for known, _, _ in node_paths(structure)[1:21]]
        raise Fault(f"{path!r} matches nothing", f"the paths are {names}.")
    if len(trails) > 1:
        raise ambiguous_name(repr(path), *[path_along(structure, trail) for trail in trails[:2]])
    pruned, span = _prune(structure, trails[0], 0)
    leaves[span] = [value]
    return unflatten(pruned, leaves)  # type: ignore[no-any-return]


def _trails(structure: Structure, path: Any) -> list[_Trail]:
    """Each place that `path` could mean."""
    if isinstance(path, list):
        return _by_keys(structure, path)
    trails = _by_keys(structure, [path])
    if isinstance(path, tuple):
        trails = _by_keys(structure, path) + trails
    elif isinstance(path, str):
        trails += _by_text(structure, f".{path}", True) + _by_text(structure, path, False)
    return list(dict.fromkeys(trails))


def _names_of_children(structure: Structure) -> list[tuple[int, Hashable]]:
    """Each child's number with its key, and again with its position from the end if it has one."""
    names = list(enumerate(keys_of(structure)))
    if structure is None or metadata_of(structure).keys is not None:
        return names
    items = len(names) - len(metadata_of(structure).attrs)
    return names + [(number, number - items) for number in range(items)]


def _by_keys(structure: Structure, keys: Sequence[Hashable]) -> list[_Trail]:
    if not keys:
        return [()]
    return [
        (number, *rest)
        for number, key in _names_of_children(structure)
        if isinstance(key, bool) == isinstance(keys[0], bool) and same(key, keys[0])
        for rest in _by_keys(children_of(structure)[number], keys[1:])
    ]


def _by_text(structure: Structure, text: str, is_dotted: bool) -> list[_Trail]:
    trails: list[_Trail] = []
    for number, key in _names_of_children(structure):
        step = f".{key!s}" if is_dotted else spelt(key)
        if text == step:
            trails.append((number,))
        elif text.startswith(step):
            below = _by_text(children_of(structure)[number], text[len(step) :], is_dotted)
            trails += [(number, *rest) for rest in below]
    return trails


def _prune(structure: Structure, trail: _Trail, start: int) -> tuple[Structure, slice]:
    """The structure with a leaf where `trail` ends, and the span of the leaves that it replaces."""
    if structure is None or not trail:
        return None, slice(start, start + count_leaves(structure))
    kind, record, metadata, children, _ = structure
    place = trail[0]
    start += sum(map(count_leaves, children[:place]))
    child, span = _prune(children[place], trail[1:], start)
    children = [*children[:place], child, *children[place + 1 :]]
    return (kind, record, metadata, children, sum(map(count_leaves, children))), span
