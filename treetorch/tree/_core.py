"""The functions that `jax.tree` has."""

import builtins
import functools
from collections.abc import Callable, Iterable
from typing import Any

from .._engine import flatten as engine
from .._engine import treedef as treedefs
from .._engine.errors import Fault, brief, reports_paths
from .._engine.flatten import IsLeaf
from .._engine.native import flatten_natively, flatten_natively_up_to
from .._engine.treedef import TreeDef

_MISSING: Any = object()


@reports_paths
def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeDef]:
    """The leaves of `tree` and its structure. Dict entries come sorted by key.

    Examples:
        >>> tt.tree.flatten({"b": (1, None), "a": 2})
        ([2, 1], TreeDef(dict('a': *, 'b': tuple(*, None))))
    """
    return engine.flatten(tree, is_leaf)


@reports_paths
def unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    if not isinstance(treedef, TreeDef):
        raise TypeError(f"unflatten: the treedef comes first, then leaves. Got {brief(treedef)}.")
    values = list(leaves)
    if len(values) != treedef.num_leaves:
        raise Fault("wrong number of leaves", f"{len(values)} for {treedef.num_leaves} places.")
    return treedefs.unflatten(treedef, values)


@reports_paths
def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, in the order of `flatten`."""
    flat = flatten_natively(tree) if is_leaf is None else None
    return (flat or engine.flatten(tree, is_leaf))[0]


@reports_paths
def structure(tree: Any, is_leaf: IsLeaf = None) -> TreeDef:
    """The structure of `tree`."""
    return engine.flatten(tree, is_leaf)[1]


@reports_paths
def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `tree` with `f(leaf, *others)` for each leaf. Mapping entries match by key.

    Where `tree` has a leaf, the later trees may have a subtree or None.

    Examples:
        >>> tt.tree.map(lambda p, g: p - g, {"w": 3, "b": 2}, {"b": 1, "w": 1})
        {'w': 2, 'b': 1}
    """
    flat = flatten_natively(tree) if is_leaf is None else None
    if flat is not None:
        values, spec = flat
        others = flatten_natively_up_to(spec, rest) if rest else ()
        if others is not None:
            # A list, because `map` would take a StopIteration from `f` for the end.
            if not rest:
                return spec.unflatten([f(value) for value in values])
            return spec.unflatten([f(*column) for column in zip(values, *others, strict=True)])
    columns, treedef = side_by_side(tree, rest, is_leaf)
    return treedefs.unflatten(treedef, [f(*column) for column in columns])


@reports_paths
def flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None
) -> tuple[list[tuple[tuple[Any, ...], Any]], TreeDef]:
    """`flatten`, with `(path, leaf)` pairs. A path is a tuple of keys that prints as it is typed.

    Examples:
        >>> [(path, leaf)], _ = tt.tree.flatten_with_path({"layers": [7]})
        >>> path, str(path)
        (('layers', 0), "['layers'][0]")
    """
    values, treedef = engine.flatten(tree, is_leaf)
    return list(zip(treedefs.leaf_paths(treedef), values, strict=True)), treedef


@reports_paths
def map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`map`, with `f(path, leaf, *others)`."""
    columns, treedef = side_by_side(tree, rest, is_leaf)
    pairs = zip(treedefs.leaf_paths(treedef), columns, strict=True)
    return treedefs.unflatten(treedef, [f(path, *column) for path, column in pairs])


def reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """`functools.reduce` over the leaves."""
    if initializer is _MISSING:
        return functools.reduce(function, leaves(tree, is_leaf))
    return functools.reduce(function, leaves(tree, is_leaf), initializer)


def all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


@reports_paths
def transpose(
    outer_treedef: TreeDef, inner_treedef: TreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn a tree of trees inside out. With `inner_treedef=None`, the first subtree gives it.

    Examples:
        >>> tt.tree.transpose(tt.tree.structure([0, 0]), None, [{"a": 1}, {"a": 2}])
        {'a': [1, 2]}
    """
    subtrees = engine.flatten_up_to(outer_treedef, pytree_to_transpose)
    if inner_treedef is None and not subtrees:
        raise ValueError("transpose: an outer tree without leaves needs an inner_treedef.")
    inner = inner_treedef or structure(subtrees[0])
    rows = treedefs.each_leaf(outer_treedef, lambda x: engine.flatten_up_to(inner, x), subtrees)
    columns = [[row[position] for row in rows] for position in range(inner.num_leaves)]
    return treedefs.unflatten(inner, [treedefs.unflatten(outer_treedef, x) for x in columns])


@reports_paths
def broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `full_tree`, with each leaf of `prefix_tree` spread over the subtree below it.

    Examples:
        >>> tt.tree.broadcast((1, 2), ({"a": 0, "b": 0}, 0))
        ({'a': 1, 'b': 1}, 2)
    """
    treedef = engine.flatten(full_tree, is_leaf)[1]
    return treedefs.unflatten(treedef, engine.spread_prefix(prefix_tree, treedef, is_leaf))


def side_by_side(tree: Any, rest: tuple[Any, ...], is_leaf: IsLeaf) -> tuple[list[Any], TreeDef]:
    """For each leaf of `tree`, what it and the `rest` have there."""
    if not rest:
        values, treedef = engine.flatten(tree, is_leaf)
        return [(value,) for value in values], treedef
    return engine.flatten_many((tree, *rest), is_leaf and (lambda values: is_leaf(values[0])))
