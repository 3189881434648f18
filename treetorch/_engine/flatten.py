"""Taking one tree apart, or many trees side by side."""

from collections.abc import Callable, Sequence
from operator import countOf
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .errors import MAX_DEPTH, Fault, brief, differs, kind_differs, too_deep
from .nodes.base import TREE, Flat, Node
from .registry import node_of
from .treedef import LEAF, TreeDef, keys_of

IsLeaf = Callable[[Any], bool] | None


def flatten(tree: Any, is_leaf: IsLeaf = None, view: str = TREE) -> tuple[list[Any], TreeDef]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, is_leaf, view, 0)


def _flatten(obj: Any, leaves: list[Any], is_leaf: IsLeaf, view: str, depth: int) -> TreeDef:
    node = node_of(type(obj))
    if node is None or (is_leaf is not None and is_leaf(obj)):
        leaves.append(obj)
        return LEAF
    if depth == MAX_DEPTH:
        raise too_deep()
    children, metadata = node.flatten(obj, view)
    start = len(leaves)
    subtrees = []
    try:
        for child in children:
            if type(child) is Tensor:
                leaves.append(child)
                subtrees.append(LEAF)
            else:
                subtrees.append(_flatten(child, leaves, is_leaf, view, depth + 1))
    except Fault as fault:
        fault.prepend([metadata.path_keys(len(children))[len(subtrees)]])
        raise
    return TreeDef(node, metadata, subtrees, len(leaves) - start)


def flatten_many(
    trees: Sequence[Any], is_leaf: IsLeaf = None, view: str = TREE
) -> tuple[list[Sequence[Any]], TreeDef]:
    """For each leaf of the first tree, what every tree has there.

    The nodes are checked to agree. What stands opposite a leaf is for the caller to judge, and
    `is_leaf` is shown the values of all trees at once.
    """
    columns: list[Sequence[Any]] = []
    return columns, _flatten_many(trees, columns, is_leaf, view, 0)


def _flatten_many(
    objs: Sequence[Any], columns: list[Sequence[Any]], is_leaf: IsLeaf, view: str, depth: int
) -> TreeDef:
    node = node_of(type(objs[0]))
    if node is None or (is_leaf is not None and is_leaf(objs)):
        columns.append(objs)
        return LEAF
    if depth == MAX_DEPTH:
        raise too_deep()
    first = node.flatten(objs[0], view)
    children = None
    if not is_dynamo_compiling() and countOf(map(type, objs), node.cls) == len(objs):
        children = node.columns(objs, first[1])
    if children is None:
        rows = [first[0]]
        for position in range(1, len(objs)):
            found = _flatten_opposite(node, objs[position], view)
            if found is None:
                raise kind_differs(position, objs[position], objs[0])
            rows.append(node.align(first, found, position))
        children = list(zip(*rows, strict=True))
    start = len(columns)
    subtrees = []
    try:
        for child in children:
            if type(child[0]) is Tensor:
                columns.append(child)
                subtrees.append(LEAF)
            else:
                subtrees.append(_flatten_many(child, columns, is_leaf, view, depth + 1))
    except Fault as fault:
        fault.prepend([first[1].path_keys(len(children))[len(subtrees)]])
        raise
    return TreeDef(node, first[1], subtrees, len(columns) - start)


def flatten_up_to(treedef: TreeDef, tree: Any) -> list[Any]:
    """What `tree` has at each leaf of `treedef`."""
    return [tree] if treedef._node is None else _descend(treedef, tree, flatten_up_to)


def spread_prefix(prefix: Any, treedef: TreeDef, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `treedef`, the leaf of `prefix` that stands at or above it."""
    if node_of(type(prefix)) is None or (is_leaf is not None and is_leaf(prefix)):
        return [prefix] * treedef.num_leaves
    return _descend(treedef, prefix, lambda subtree, child: spread_prefix(child, subtree, is_leaf))


def _descend(treedef: TreeDef, obj: Any, visit: Callable[[TreeDef, Any], list[Any]]) -> list[Any]:
    """Match `obj` with the root of `treedef`, and chain what `visit` gives for each child."""
    node = treedef._node
    found = None if node is None else _flatten_opposite(node, obj, TREE)
    if node is None or found is None:
        expected = "a leaf" if node is None else node.cls.__name__
        raise differs(1, f"{brief(obj)} against {expected}. Give it the structure of the tree.")
    children = node.align((treedef._children, treedef._metadata), found, 1)
    values = []
    for position, (subtree, child) in enumerate(zip(treedef._children, children, strict=True)):
        try:
            values += visit(subtree, child)
        except Fault as fault:
            fault.prepend([keys_of(treedef)[position]])
            raise
    return values


def _flatten_opposite(node: Node, obj: Any, view: str) -> Flat | None:
    other = node_of(type(obj))
    return other.flatten(obj, view) if other is not None and node.accepts(other, view) else None
