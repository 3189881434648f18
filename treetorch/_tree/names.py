"""Options that name fields: by their own name, by a dotted path, or by a tuple of keys."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from .errors import BadArgument, Fault, brief
from .paths import Path
from .structure import IsNamed, Structure, leaf_paths, subtrees

V = TypeVar("V")


class Match(NamedTuple):
    name: Hashable
    depth: int  # of the node or leaf that it names


def names_for(path: Path, names: Collection[Hashable]) -> list[Hashable]:
    """Those of `names` that stand for `path`, the most exact first."""
    is_field = bool(path) and isinstance(path[-1], str)
    return [name for name in (*path.spellings(), *path[-1:] * is_field) if name in names]


def by_name(option: str, given: Mapping[Any, V], structure: Structure) -> list[V | None]:
    """What `given` says of each leaf. Of several names that lead to a leaf, the innermost wins."""
    found = matches(option, given, structure)
    return [None if match is None else given[match.name] for _, match in found]


def matches(
    option: str, names: Collection[Hashable], structure: Structure
) -> list[tuple[Path, Match | None]]:
    """The path of each leaf, and the innermost of the `names` that leads to it."""
    meanings: dict[Hashable, Path] = {}
    by_path: dict[tuple[Hashable, ...], Match | None] = {}
    found = []
    for path, subtree in subtrees(structure):
        fitting = names_for(path, names)
        for name in fitting:
            # A field's own name means all fields of that name. Any other means one path.
            meaning = Path(path[-1:]) if (name,) == path[-1:] else path
            if meanings.setdefault(name, meaning) != meaning:
                raise ambiguous_name(f"{name!r} in {option}", meanings[name], path)
        by_path[path] = Match(fitting[0], len(path)) if fitting else by_path.get(path[:-1])
        if subtree is None:
            found.append((path, by_path[path]))
    for name in names:
        if name not in meanings:
            raise Fault(
                f"{option} names {name!r}, which matches nothing",
                f"the leaves are {[path.dotted() for path in leaf_paths(structure)[:20]]}.",
            )
    return found


def ambiguous_name(name: str, one: Path, other: Path) -> Fault:
    return Fault(f"{name} is ambiguous", f"it fits {other} too. Pass a tuple of keys.", one)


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
    """The test of a path that makes the walk end at the fields with these names."""
    return (lambda path: bool(names_for(Path(path), names))) if names else None
