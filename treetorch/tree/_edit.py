"""Splitting a tree in two, putting it together, and replacing a part."""

from typing import Any, TypeVar

from .._engine.errors import Fault, brief, reports_paths
from .._engine.flatten import IsLeaf, flatten, flatten_many, spread_prefix
from .._engine.treedef import each_leaf, node_paths, replace_at, unflatten

T = TypeVar("T")


@reports_paths
def partition(tree: T, filter_spec: Any, *, is_leaf: IsLeaf = None) -> tuple[T, T]:
    """Two trees like `tree`: the leaves that match, and the others. Each has None for the rest.

    Args:
        tree: Any tree.
        filter_spec: A function of a leaf, a bool, or a prefix of `tree` with those as leaves.
        is_leaf: Nodes to take as leaves.

    Examples:
        >>> tt.tree.partition({"w": torch.ones(1), "act": "relu"}, torch.is_tensor)
        ({'w': tensor([1.]), 'act': None}, {'w': None, 'act': 'relu'})
    """
    leaves, treedef = flatten(tree, is_leaf)
    filters = each_leaf(treedef, _check_filter, spread_prefix(filter_spec, treedef))
    pairs = [
        (leaf, None) if (test(leaf) if callable(test) else test) else (None, leaf)
        for leaf, test in zip(leaves, filters, strict=True)
    ]
    matching, others = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return unflatten(treedef, matching), unflatten(treedef, others)


def _check_filter(test: Any) -> Any:
    if not (isinstance(test, bool) or callable(test)):
        raise Fault("bad filter_spec", f"{brief(test)} is neither a bool nor a function.")
    return test


@reports_paths
def combine(*trees: T, is_leaf: IsLeaf = None) -> T:
    """Undo `partition`: each place gets the first value that is not None.

    Examples:
        >>> tt.tree.combine({"w": 1, "act": None}, {"w": None, "act": "relu"})
        {'w': 1, 'act': 'relu'}
    """
    if not trees:
        raise ValueError("combine: pass at least one tree.")
    return _combine(trees, is_leaf)  # type: ignore[no-any-return]


def _combine(trees: Any, is_leaf: IsLeaf) -> Any:
    present = [tree for tree in trees if tree is not None]
    if len(present) < 2:
        return present[0] if present else None

    def ends_here(values: Any) -> bool:
        return any(x is None for x in values) or (is_leaf is not None and is_leaf(values[0]))

    def merge(values: Any) -> Any:
        return _combine(values, is_leaf) if any(x is None for x in values) else values[0]

    columns, treedef = flatten_many(present, ends_here)
    return unflatten(treedef, each_leaf(treedef, merge, columns))


@reports_paths
def at(tree: T, path: Any, value: Any) -> T:
    """A copy of `tree` with `value` at `path`, which may lead to a leaf, a subtree or None.

    `path` is a tuple of keys, one key, or a string: dotted, or as error messages spell it.

    Examples:
        >>> tt.tree.at({"layers": [{"w": 1}, {"w": 2}]}, "layers.1.w", 5)
        {'layers': [{'w': 1}, {'w': 5}]}
    """
    leaves, treedef = flatten(tree)
    name = tuple(path) if isinstance(path, list) else path
    paths = [known for known, _, _ in node_paths(treedef)]
    matches = [known for known in paths if name in known.spellings()]
    if not matches:
        names = [known.dotted() for known in paths[1:21]]
        raise Fault(f"{path!r} matches nothing", f"the paths are {names}.")
    if len(matches) > 1:
        raise Fault(
            f"{path!r} is ambiguous", f"it fits {matches[1]} too. Pass a tuple.", matches[0]
        )
    return replace_at(treedef, leaves, matches[0], value)  # type: ignore[no-any-return]
