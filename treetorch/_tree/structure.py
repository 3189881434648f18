"""A tree without its leaves, as the walk writes it down, and the paths in it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from .errors import ARRAY_ERRORS, located
from .metadata import Metadata
from .nodes.base import CALL, DICT
from .paths import Path
from .record import Record

R = TypeVar("R")

# How the node was taken apart, its record, its metadata, its children, and the number of leaves.
# A `DICT` has a `DictLayout` for metadata: see `metadata_of`.
Branch: TypeAlias = tuple[int, Record, Any, list["Structure"], int]
# Plain tuples, since both builds of the walk and dynamo must read them. None is a leaf.
Structure: TypeAlias = Branch | None

# The keys in the children's order and as inserted, and if those differ, a dict to copy and fill.
DictLayout = tuple[list[str], list[str], dict[str, object] | None]
# What each of several trees has at one place.
Group = list[Any]
IsLeaf = Callable[[Any], bool] | None
IsNamed = Callable[[tuple[Hashable, ...]], bool] | None
# From a node, its metadata, its number of children and the value opposite it, to as many values.
StandIn = Callable[[Any, Metadata[object], int, Any], list[object] | None] | None


def branch_of(record: Record, metadata: Metadata[object], children: list[Structure]) -> Branch:
    """The branch that the walk would have written."""
    count = sum(map(count_leaves, children))
    if record.kind == DICT:
        keys, order = list(metadata.keys or ()), list(metadata.order or metadata.keys or ())
        return DICT, record, (keys, order, dict.fromkeys(order)), children, count
    is_usual = metadata.order is None and metadata == record.usual
    return record.kind if is_usual else CALL, record, metadata, children, count


def class_of(structure: Structure) -> type | None:
    return None if structure is None else structure[1].cls


def children_of(structure: Structure) -> list[Structure]:
    return [] if structure is None else structure[3]


def count_leaves(structure: Structure) -> int:
    return 1 if structure is None else structure[4]


def metadata_of(branch: Branch) -> Metadata[object]:
    return as_metadata(branch[0], branch[2])


def as_metadata(kind: int, written: Any) -> Metadata[object]:
    metadata: Metadata[object] = (
        Metadata(tuple(written[0]), order=tuple(written[1])) if kind == DICT else written
    )
    return metadata


def keys_of(structure: Structure) -> Sequence[Hashable]:
    return () if structure is None else metadata_of(structure).path_keys(len(structure[3]))


def path_along(structure: Structure, trail: Iterable[int]) -> Path:
    """The path that takes the child of each of these numbers in turn."""
    keys = []
    for number in trail:
        keys.append(keys_of(structure)[number])
        structure = children_of(structure)[number]
    return Path(keys)


def subtrees(
    structure: Structure, path: tuple[Hashable, ...] = ()
) -> Iterator[tuple[Path, Structure]]:
    """Every node and leaf with its path, parents first."""
    yield Path(path), structure
    for key, child in zip(keys_of(structure), children_of(structure), strict=True):
        yield from subtrees(child, (*path, key))


def leaf_paths(structure: Structure) -> list[Path]:
    return [path for path, subtree in subtrees(structure) if subtree is None]


def node_paths(structure: Structure) -> list[tuple[Path, type | None, dict[str, object]]]:
    """The path, class (None for a leaf) and static values of every node and leaf."""
    return [
        (path, class_of(subtree), {} if subtree is None else metadata_of(subtree).static)
        for path, subtree in subtrees(structure)
    ]


def each_leaf(
    structure: Structure, function: Callable[..., R], *arguments: Iterable[object]
) -> list[R]:
    """`map`, with an entry a leaf in each of `arguments`. An error gets the path of its leaf."""
    results = []
    try:
        for values in zip(*arguments):  # noqa: B905 (strict= is slow)
            results.append(function(*values))
    except ARRAY_ERRORS as error:
        raise located(error, leaf_paths(structure)[len(results)])  # noqa: B904 (it sets the cause)
    return results
