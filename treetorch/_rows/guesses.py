"""The signs that a list or a tuple may be meant otherwise than row operations take it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from .._tree.ambiguity import warn_of_guess
from .._tree.classes import ARRAY_TYPES
from .._tree.paths import Path
from .._tree.structure import Group, Structure, children_of, class_of, count_leaves, subtrees

# The rows of each leaf, or None where it is no array.
_Counts = list[int | None]


def note_tuples_of_text(structure: Structure, leaves: Sequence[object], rows: int) -> None:
    """`default_collate` and gymnasium give text as such a tuple."""
    if not 0 < rows <= sum(isinstance(leaf, (str, bytes)) for leaf in leaves):
        return
    for path, entries in _nodes_of(tuple, structure):
        if len(entries) == rows and all(
            len(entry) == 1 and isinstance(leaves[entry.start], (str, bytes)) for entry in entries
        ):
            warn_of_guess(
                "a tuple of strings as long as the rows",
                path,
                "it is taken for a constant, which goes whole into each result. Make it a list if "
                "it has one string a row, or a tt.static field if it is a constant.",
            )


def note_fused_lists(
    structure: Structure, groups: list[Group], joined: list[object], dim: int, longest: int
) -> None:
    """For `cat`, whose inputs have lists of arrays up to that length."""
    first, totals = _counts([group[0] for group in groups], dim), _counts(joined, dim)
    totals = [None if own is None else n for own, n in zip(first, totals, strict=True)]  # scalars
    rows = set(first) - {None}
    if len(rows) == len(set(totals) - {None}) == 1 and (rows.pop() or 0) > longest:
        return
    for path, entries in _nodes_of(list, structure):
        is_suspect = _disagree(entries, first) or _disagree(entries, totals)
        # Only a list as long as the rows is worth looking at in every input.
        if not is_suspect and len(entries) in _beside(entries, first):
            inputs = (_counts(leaves, dim) for leaves in zip(*groups, strict=True))
            is_suspect = any(_has_other_rows(entries, counts) for counts in inputs)
        if is_suspect:
            warn_of_guess(
                "a list whose entries disagree on their rows",
                path,
                "each entry is joined with those at its place in the other inputs. Wrap the list "
                "in tt.Column if it has one entry a row, or make it a tuple if that is right.",
            )


def note_unstacked_lists(structure: Structure, groups: list[Group]) -> None:
    """For `stack`, whose new dimension a list without arrays would be read along."""
    first = _counts([group[0] for group in groups], 0)
    holds_array = [isinstance(group[0], ARRAY_TYPES) for group in groups]
    for path, entries in _nodes_of(list, structure):
        is_column = not any(holds_array[place] for entry in entries for place in entry)
        if is_column and len(entries) in (len(groups[0]), *first):
            warn_of_guess(
                "a list without arrays",
                path,
                "it is kept as it is, so row operations will read it along the new dimension. Wrap "
                "it in tt.Column to get one list an input, or make it a tuple if it is a constant.",
            )


def _nodes_of(cls: type, structure: Structure) -> Iterator[tuple[Path, list[range]]]:
    """Each node of that class that has children, with the places of each child's leaves."""
    start = 0
    for path, subtree in subtrees(structure):
        start += subtree is None
        if class_of(subtree) is cls and children_of(subtree):
            bounds = accumulate(map(count_leaves, children_of(subtree)), initial=start)
            yield path, [range(*pair) for pair in pairwise(bounds)]


def _counts(leaves: Sequence[object], dim: int) -> _Counts:
    return [
        x.shape[dim] if isinstance(x, ARRAY_TYPES) and -x.ndim <= dim < x.ndim else None
        for x in leaves
    ]


def _rows_in(entries: list[range], counts: _Counts) -> set[frozenset[int | None]]:
    return {frozenset(counts[e.start : e.stop]) - {None} for e in entries} - {frozenset()}


def _disagree(entries: list[range], counts: _Counts) -> bool:
    return len(_rows_in(entries, counts)) > 1


def _beside(entries: list[range], counts: _Counts) -> _Counts:
    return counts[: entries[0].start] + counts[entries[-1].stop :]


def _has_other_rows(entries: list[range], counts: _Counts) -> bool:
    """Whether the list is as long as the rows beside it, and its entries are not."""
    rows = len(entries)
    return rows in _beside(entries, counts) and bool(
        _rows_in(entries, counts) - {frozenset([rows])}
    )
