"""The structure of a tree, and the way back from leaves to a tree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .errors import ARRAY_ERRORS, Fault, located
from .metadata import POSITIONAL, Metadata, same
from .nodes.base import Node
from .paths import Attr, Path
from .registry import node_of


class TreeDef:
    """A tree without its leaves, as `tt.tree.flatten` returns it.

    It can be compared, hashed and pickled, and passed into or out of a compiled function.
    `num_leaves` is the number of leaves.
    """

    __slots__ = ("_children", "_metadata", "_node", "num_leaves")

    def __init__(
        self, node: Node | None, metadata: Metadata, children: list["TreeDef"], num_leaves: int
    ) -> None:
        self._node = node
        self._metadata = metadata
        self._children = children
        self.num_leaves = num_leaves

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TreeDef)
            and _class_of(self) is _class_of(other)
            and self._metadata == other._metadata
            and len(self._children) == len(other._children)
            and all(a == b for a, b in zip(self._children, other._children, strict=True))
        )

    def __hash__(self) -> int:
        return hash((_class_of(self), self._metadata, *self._children))

    def __repr__(self) -> str:
        return f"TreeDef({_sketch(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # By class, so that it loads in a process that has not met the class yet.
        return _restore, (_class_of(self), self._metadata, self._children, self.num_leaves)


LEAF = TreeDef(None, POSITIONAL, [], 1)


def unflatten(treedef: TreeDef, leaves: Iterable[Any]) -> Any:
    return _build(treedef, iter(leaves))


def _build(treedef: TreeDef, leaves: Iterator[Any]) -> Any:
    if treedef._node is None:
        return next(leaves)
    children = []
    try:
        for child in treedef._children:
            children.append(next(leaves) if child._node is None else _build(child, leaves))
    except Fault as fault:
        fault.prepend([keys_of(treedef)[len(children)]])
        raise
    return treedef._node.unflatten(treedef._metadata, children)


def unflatten_many(treedef: TreeDef, columns: Iterable[Sequence[Any]], count: int) -> Sequence[Any]:
    """`count` trees at once, from one column of that length for each leaf."""
    columns = iter(columns)
    if treedef._node is None:
        return next(columns)
    if not treedef._children:
        return [treedef._node.unflatten(treedef._metadata, ()) for _ in range(count)]
    children = [unflatten_many(child, columns, count) for child in treedef._children]
    return treedef._node.unflatten_many(treedef._metadata, children)


def replace_at(treedef: TreeDef, leaves: list[Any], path: Sequence[Any], value: Any) -> Any:
    """The tree of these leaves, with `value` in place of what stands at `path`, which exists."""
    if treedef._node is None or not path:
        return value
    children, start = [], 0
    for key, child in zip(keys_of(treedef), treedef._children, strict=True):
        own = leaves[start : start + child.num_leaves]
        start += child.num_leaves
        is_on_path = type(key) is type(path[0]) and same(key, path[0])
        children.append(
            replace_at(child, own, path[1:], value) if is_on_path else unflatten(child, own)
        )
    return treedef._node.unflatten(treedef._metadata, children)


def each_leaf(treedef: TreeDef, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Call `function` for each leaf. An error that it raises gets the path of that leaf."""
    results = []
    try:
        for arguments in zip(*columns):  # noqa: B905 (strict= is slow)
            results.append(function(*arguments))
    except ARRAY_ERRORS as error:
        raise located(error, leaf_paths(treedef)[len(results)])  # noqa: B904 (it sets the cause)
    return results


def keys_of(treedef: TreeDef) -> Sequence[Any]:
    return treedef._metadata.path_keys(len(treedef._children))


def subtrees(treedef: TreeDef, path: tuple[Any, ...] = ()) -> Iterator[tuple[Path, TreeDef]]:
    """Every node and leaf with its path, parents first."""
    yield Path(path), treedef
    for key, child in zip(keys_of(treedef), treedef._children, strict=True):
        yield from subtrees(child, (*path, key))


def leaf_paths(treedef: TreeDef) -> list[Path]:
    return [path for path, subtree in subtrees(treedef) if subtree._node is None]


def node_paths(treedef: TreeDef) -> list[tuple[Path, type | None, dict[str, Any]]]:
    """The path, class (None for a leaf) and static values of every node and leaf."""
    return [(path, _class_of(sub), sub._metadata.static) for path, sub in subtrees(treedef)]


def _class_of(treedef: TreeDef) -> type | None:
    return None if treedef._node is None else treedef._node.cls


def _restore(cls: type | None, *rest: Any) -> TreeDef:
    return TreeDef(None if cls is None else node_of(cls), *rest)


def _sketch(treedef: TreeDef) -> str:
    if treedef._node is None:
        return "*"
    if treedef._node.cls is type(None):
        return "None"
    parts = []
    for key, child in zip(keys_of(treedef), treedef._children, strict=True):
        if isinstance(key, Attr):
            parts.append(f"{key}={_sketch(child)}")
        elif treedef._metadata.keys is None:
            parts.append(_sketch(child))
        else:
            parts.append(f"{key!r}: {_sketch(child)}")
    parts += [f"{name}={value!r}" for name, value in treedef._metadata.static.items()]
    return f"{treedef._node.cls.__name__}({', '.join(parts)})"
