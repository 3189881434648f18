"""The functions that `jax.tree` has, and the tests of a value that their options take."""

import builtins
import functools
from collections.abc import Callable, Iterable, Sequence
from types import UnionType
from typing import Any, get_origin

from .._tree import builds as walk
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.structure import IsLeaf, Structure, count_leaves, each_leaf, leaf_paths
from .._tree.treedef import TreeDef, structure_in

_MISSING = object()
Test = type | UnionType | tuple[type, ...] | Callable[[Any], object] | None


@verb
def flatten(tree: object, is_leaf: Test = None) -> tuple[list[Any], TreeDef]:
    """The leaves of `tree` and its structure. Dict entries come sorted by key.

    Examples:
        >>> tt.tree.flatten({"b": (1, None), "a": 2})
        ([2, 1], TreeDef(dict('a': *, 'b': tuple(*, None))))
    """
    values, skeleton = walk.flatten(tree, leaf_test(is_leaf))
    return values, TreeDef(skeleton)


@verb
def unflatten(treedef: TreeDef, leaves: Iterable[object]) -> Any:
    """The tree with this structure and these leaves."""
    if not isinstance(treedef, TreeDef):
        raise BadArgument(TypeError, f"the treedef comes first, then leaves. Got {brief(treedef)}.")
    values = list(leaves)
    if len(values) != treedef.num_leaves:
        raise Fault("wrong number of leaves", f"{len(values)} for {treedef.num_leaves} places.")
    return walk.unflatten(structure_in(treedef), values)


@verb
def leaves(tree: object, is_leaf: Test = None) -> list[Any]:
    """The leaves of `tree`, in the order of `flatten`."""
    return walk.flatten(tree, leaf_test(is_leaf))[0]


@verb
def structure(tree: object, is_leaf: Test = None) -> TreeDef:
    """The structure of `tree`."""
    return TreeDef(walk.flatten(tree, leaf_test(is_leaf))[1])


@verb
def map(
    f: Callable[..., object], tree: object, *rest: object, is_leaf: Test = None, only: Test = None
) -> Any:
    """A tree like `tree` with `f(leaf, *others)` for each leaf. Mapping entries match by key.

    Args:
        f: Gets a leaf of `tree`, and what each of the `rest` has there.
        tree: Any tree.
        *rest: Trees like `tree`. Where it has a leaf, they may have a subtree or None.
        is_leaf: A class, several, or a predicate, for the nodes to take as leaves.
        only: A class, several, or a predicate. The other leaves of `tree` pass unchanged. An
            instance of such a class goes to `f` whole, even if it is a node.

    Examples:
        >>> tt.tree.map(lambda p, g: p - g, {"w": 3, "b": 2}, {"b": 1, "w": 1})
        {'w': 2, 'b': 1}
        >>> tt.tree.map(lambda x: x / 2, {"w": torch.ones(1), "heads": 8}, only=torch.Tensor)
        {'w': tensor([0.5000]), 'heads': 8}
    """
    ends = None if is_leaf is None else leaf_test(is_leaf)
    if only is not None:
        is_chosen, ends = choice("only", only, ends)
        groups, skeleton = _side_by_side(tree, rest, ends)
        return walk.unflatten(skeleton, [f(*g) if is_chosen(g[0]) else g[0] for g in groups])
    if rest:
        groups, skeleton = _side_by_side(tree, rest, ends)
        return walk.unflatten(skeleton, [f(*group) for group in groups])
    values, skeleton = walk.flatten(tree, ends)
    return walk.unflatten(skeleton, [f(value) for value in values])


@verb
def flatten_with_path(
    tree: object, is_leaf: Test = None
) -> tuple[list[tuple[tuple[Any, ...], Any]], TreeDef]:
    """`flatten`, with `(path, leaf)` pairs. A path is a tuple of keys that prints as it is typed.

    Examples:
        >>> [(path, leaf)], _ = tt.tree.flatten_with_path({"layers": [7]})
        >>> path, str(path)
        (('layers', 0), "['layers'][0]")
    """
    values, skeleton = walk.flatten(tree, leaf_test(is_leaf))
    return list(zip(leaf_paths(skeleton), values, strict=True)), TreeDef(skeleton)


@verb
def map_with_path(
    f: Callable[..., object], tree: object, *rest: object, is_leaf: Test = None, only: Test = None
) -> Any:
    """`map`, with `f(path, leaf, *others)`."""
    is_chosen, ends = choice("only", (lambda _: True) if only is None else only, leaf_test(is_leaf))
    groups, skeleton = _side_by_side(tree, rest, ends)
    pairs = zip(leaf_paths(skeleton), groups, strict=True)
    return walk.unflatten(skeleton, [f(path, *g) if is_chosen(g[0]) else g[0] for path, g in pairs])


@verb
def reduce(
    function: Callable[[Any, Any], object],
    tree: object,
    initializer: object = _MISSING,
    is_leaf: Test = None,
) -> Any:
    """`functools.reduce` over the leaves."""
    values, _ = walk.flatten(tree, leaf_test(is_leaf))
    if initializer is _MISSING:
        return functools.reduce(function, values)
    return functools.reduce(function, values, initializer)


@verb
def all(tree: object, *, is_leaf: Test = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(walk.flatten(tree, leaf_test(is_leaf))[0])


@verb
def transpose(
    outer_treedef: TreeDef, inner_treedef: TreeDef | None, pytree_to_transpose: object
) -> Any:
    """Turn a tree of trees inside out. With `inner_treedef=None`, the first subtree gives it.

    Examples:
        >>> tt.tree.transpose(tt.tree.structure([0, 0]), None, [{"a": 1}, {"a": 2}])
        {'a': [1, 2]}
    """
    outer = structure_in(outer_treedef)
    try:
        subtrees = walk.flatten_up_to(outer, pytree_to_transpose)
    except Fault:
        regrouped = inner_treedef and _regrouped(outer_treedef, inner_treedef, pytree_to_transpose)
        if not regrouped:
            raise
        subtrees = regrouped
    if inner_treedef is None and not subtrees:
        raise BadArgument(ValueError, "an outer tree without leaves needs an inner_treedef.")
    inner = walk.flatten(subtrees[0])[1] if inner_treedef is None else structure_in(inner_treedef)
    rows = each_leaf(outer, lambda subtree: walk.flatten_up_to(inner, subtree), subtrees)
    return walk.unflatten(inner, walk.unflatten_many(outer, rows, count_leaves(inner)))


def _regrouped(outer: TreeDef, inner: TreeDef, tree: object) -> list[object] | None:
    """The inner trees, made anew from the leaves, if putting them together gives `tree` again.

    A custom node may flatten all that it holds. It then has no children that are the inner trees.
    """
    values, whole = walk.flatten(tree)
    size = inner.num_leaves
    if len(values) != outer.num_leaves * size:
        return None
    parts = [values[n * size : (n + 1) * size] for n in range(outer.num_leaves)]
    subtrees = [walk.unflatten(structure_in(inner), part) for part in parts]
    _, rebuilt = walk.flatten(walk.unflatten(structure_in(outer), subtrees))
    return subtrees if TreeDef(rebuilt) == TreeDef(whole) else None


@verb
def broadcast(prefix_tree: object, full_tree: object, is_leaf: Test = None) -> Any:
    """A tree like `full_tree`, with each leaf of `prefix_tree` spread over the subtree below it.

    Examples:
        >>> tt.tree.broadcast((1, 2), ({"a": 0, "b": 0}, 0))
        ({'a': 1, 'b': 1}, 2)
    """
    ends = leaf_test(is_leaf)
    _, skeleton = walk.flatten(full_tree, ends)
    return walk.unflatten(skeleton, walk.spread_prefix(prefix_tree, skeleton, ends))


def _side_by_side(
    tree: object, rest: tuple[object, ...], is_leaf: IsLeaf
) -> tuple[Iterable[Sequence[object]], Structure]:
    """For each leaf of `tree`, what it and the `rest` have there."""
    values, skeleton = walk.flatten(tree, is_leaf)
    try:
        others = [walk.flatten_up_to(skeleton, other) for other in rest]
    except Fault:
        # A structure alone cannot pair the members of equal sets, nor say what an error met.
        return walk.flatten_many([tree, *rest], is_leaf and (lambda group: is_leaf(group[0])))
    return zip(values, *others, strict=True), skeleton


def is_class(test: object) -> bool:
    # `NDArray` and `list[int]` can be called too, but are no predicates.
    return isinstance(test, (type, tuple, UnionType)) or get_origin(test) is not None


def predicate(option: str, test: Any) -> Callable[[Any], Any]:
    if callable(test) and not is_class(test):
        return test  # type: ignore[no-any-return]
    try:
        isinstance(option, test)
    except TypeError:
        raise BadArgument(
            TypeError, f"{option} must be a plain class, several, or a predicate, got {test!r}."
        ) from None
    return lambda value: isinstance(value, test)


def leaf_test(is_leaf: Test) -> IsLeaf:
    return None if is_leaf is None else predicate("is_leaf", is_leaf)


def choice(option: str, test: Test, is_leaf: IsLeaf) -> tuple[Callable[[Any], object], IsLeaf]:
    """The test of a leaf, and the `is_leaf` for it: an instance of a class is tested whole."""
    is_chosen = predicate(option, test)
    if not is_class(test):
        return is_chosen, is_leaf
    return is_chosen, is_chosen if is_leaf is None else lambda x: is_chosen(x) or is_leaf(x)
