"""Inputs without rows, which have no say in the kinds of the leaves that they are joined with."""

from collections.abc import Iterable
from typing import Any

from .._tree.classes import ARRAY_TYPES
from .._tree.structure import Group
from .kinds import Classifier
from .ragged import Ragged
from .take import take_rows


def adopt_kinds(groups: list[Group], classifier: Classifier, places: Iterable[int]) -> None:
    """Give such an input, at those `places`, a leaf like the others' in place of another class."""
    mixed = [groups[place] for place in places if len(set(map(type, groups[place]))) > 1]
    if not mixed:
        return
    is_blank = [not any(map(_count, leaves)) for leaves in zip(*groups, strict=True)]
    for group in mixed if any(is_blank) else ():
        model = next((leaf for leaf in group if _count(leaf)), None)
        for position, leaf in enumerate(group if model is not None else ()):
            if is_blank[position] and _count(leaf) == 0 and type(leaf) is not type(model):
                group[position] = take_rows(model, classifier.kind_of(model), range(0))


def _count(leaf: Any) -> int | None:
    has_rows = isinstance(leaf, (list, Ragged)) or (isinstance(leaf, ARRAY_TYPES) and leaf.ndim)
    return len(leaf) if has_rows else None
