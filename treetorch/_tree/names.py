"""Options that name fields: by their own name, by a dotted path, or by a tuple of keys."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from .errors import BadArgument, Fault, brief
from .paths import Path
from .structure import IsNamed, Structure, leaf_paths, subtrees

V = TypeVar("V")


def names_for(path: Path, names: Collection[Hashable]) -> list[Hashable]:
    """Those of `names` that stand for `path`, the most exact first."""
    is_field = bool(path) and isinstance(path[-1], str)
    return [name for name in (*path.spellings(), *path[-1:] * is_field) if name in names]


def by_name(option: str, given: Mapping[Any, V], structure: Structure) -> list[V | None]:
    """What `given` says of each leaf. Of several names that lead to a leaf, the innermost wins."""
    unused = dict(given)
    by_path: dict[tuple[Hashable, ...], V | None] = {}
    values = []
    for path, subtree in subtrees(structure):
        names = names_for(path, given)
        for name in names:
            unused.pop(name, None)
        by_path[path] = given[names[0]] if names else by_path.get(path[:-1])
        if subtree is None:
            values.append(by_path[path])
    if unused:
        raise Fault(
            f"{option} names {next(iter(unused))!r}, which matches nothing",
            f"the leaves are {[path.dotted() for path in leaf_paths(structure)[:20]]}.",
        )
    return values


def listed_names(option: str, given: object) -> dict[Hashable, bool]:
    """A lone string is one name. A path is a tuple within the list."""
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise BadArgument(TypeError, f"{option} must be a list of names, got {brief(given)}.")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if not isinstance(name, Hashable):
            raise BadArgument(
                TypeError, f"{option} takes names and tuples of keys, got {brief(name)}."
            )
    return dict.fromkeys(names, True)


def is_among(names: Collection[Hashable]) -> IsNamed:
    """For the walk, which is to end at the fields with these names."""
    return (lambda path: bool(names_for(Path(path), names))) if names else None
