"""Refusing a list or a tuple that has two likely meanings, where a verb would have to guess."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from .._arrays.indexing import length_of
from .._arrays.numbers import is_number_type
from .._tree.classes import SCALAR_TYPES, TORCH_STATE_TYPES
from .._tree.errors import Fault
from .._tree.registry import record_of
from .._tree.structure import Branch, Group, Structure, count_leaves, leaf_paths, path_along
from .kinds import WITH_ROWS, count_of

_LONGEST_SHAPE = 5

# The rows of each leaf, or None where it has none.
_Counts = list[int | None]


class Listing(NamedTuple):
    """A list, a tuple or another sequence in a flattened tree."""

    cls: type
    # The number of the child to take at each level, from the root down, or None if it is a leaf.
    trail: tuple[int, ...] | None
    entries: list[range]  # the places of each entry's leaves

    def places(self) -> range:
        return range(self.entries[0].start, self.entries[-1].stop)

    def refused(self, structure: Structure, problem: str, detail: str) -> Fault:
        if self.trail is None:
            return Fault(problem, detail, leaf_paths(structure)[self.entries[0].start])
        return Fault(problem, detail, path_along(structure, self.trail))


def listings(structure: Structure, is_wanted: Callable[[type, int], bool]) -> list[Listing]:
    """The sequences with leaves whose class and length are wanted. No path is spelt out yet."""
    found: list[Listing] = []

    def add(branch: Branch, start: int, trail: tuple[int, ...]) -> None:
        _, record, metadata, children, count = branch
        length = len(children) - len(metadata.attrs) if record.is_sequence and count else 0
        if length and is_wanted(record.cls, length):
            bounds = list(accumulate(map(count_leaves, children[:length]), initial=start))
            found.append(Listing(record.cls, trail, [range(a, b) for a, b in pairwise(bounds)]))
        for number, child in enumerate(children):
            if child is not None:
                add(child, start, (*trail, number))
            start += count_leaves(child)

    if structure is not None:
        add(structure, 0, ())
    return found


def sequences_as_long_as(rows: int, structure: Structure, leaves: Sequence[Any]) -> list[Listing]:
    """The sequences without arrays that are as long as the rows.

    They could hold one value a row, as those of `zip(*samples)` do.
    """
    as_long = listings(structure, lambda _, length: length == rows)
    found = [listing for listing in as_long if _may_be_column(listing, leaves)]
    for place, leaf in enumerate(leaves):
        if _is_sequence_leaf(leaf) and rows > _LONGEST_SHAPE and _length(leaf) == rows:
            found.append(Listing(type(leaf), None, [range(place, place + 1)]))
    return found


def _may_be_column(listing: Listing, leaves: Sequence[object]) -> bool:
    places = listing.places()
    inside = leaves[places.start : places.stop]
    # A leaf that is None is one that `assign_` leaves out, and may have been an array.
    if any(x is None or isinstance(x, (*WITH_ROWS, *TORCH_STATE_TYPES)) for x in inside):
        return False
    if any(type(x) is list for x in inside):  # the rows may be those of these very columns
        outside = [*leaves[: places.start], *leaves[places.stop :]]
        return any(isinstance(x, (*WITH_ROWS, list)) for x in outside)
    is_shape = len(inside) == len(listing.entries) <= _LONGEST_SHAPE and all(
        is_number_type(type(x)) for x in inside
    )
    return listing.cls is list or not is_shape


def _is_sequence_leaf(leaf: object) -> bool:
    """A `range` or an `array.array`, which holds numbers and is not taken apart."""
    if type(leaf) in SCALAR_TYPES or isinstance(leaf, (*WITH_ROWS, list)):
        return False
    record = record_of(type(leaf))
    return record.is_sequence and record.node is None and not record.is_declared_leaf


def _length(sequence: Any) -> int:
    return length_of(sequence) if isinstance(sequence, range) else len(sequence)


def refuse_row_long_constants(
    structure: Structure, leaves: Sequence[object], rows: int, others: Iterable[int] = ()
) -> None:
    """If one of the `others` that are joined with it has other rows, they are surely constants."""
    found = sequences_as_long_as(rows, structure, leaves)
    if found and all(count in (0, rows) for count in others):
        raise found[0].refused(
            structure,
            f"a {found[0].cls.__name__} without arrays that is as long as the rows",
            "it could be a column or a constant. Make it a list or a tt.Column if it has one entry "
            "a row, or a tt.static field of a dataclass if it is a constant. Lists in it that have "
            "one entry a row need a tt.Column each.",
        )


def refuse_fused_lists(
    structure: Structure, groups: list[Group], joined: list[object], dim: int, longest: int
) -> None:
    """Refuse a list of arrays that `cat` joined place by place, if it could be a column.

    `longest` is the length of the longest such list.
    """
    first, totals = _counts([group[0] for group in groups], dim), _counts(joined, dim)
    totals = [None if own is None else n for own, n in zip(first, totals, strict=True)]  # scalars
    rows = set(first) - {None}
    if len(rows) == len(set(totals) - {None}) == 1 and (rows.pop() or 0) > longest:
        return
    for listing in listings(structure, lambda cls, _: cls is list):
        if _disagree(listing, first) or _disagree(listing, totals):
            problem = "a list whose entries disagree on their rows"
        elif _has_one_entry_a_row(listing, groups, first, dim):
            problem = "a list as long as the rows beside it, whose entries have other rows"
        else:
            continue
        raise listing.refused(
            structure,
            problem,
            "it could hold one entry a row, or fields. Wrap it in tt.Column or name it in ragged "
            "to chain the entries, or make it a tuple to join those at each place.",
        )


def _has_one_entry_a_row(listing: Listing, groups: list[Group], first: _Counts, dim: int) -> bool:
    """Whether it is as long as the rows of every input, and its entries are not in some."""
    length = len(listing.entries)
    if length not in _beside(listing, first):  # this spares a look at every input
        return False
    inputs = [_counts(leaves, dim) for leaves in zip(*groups, strict=True)]
    return all(length in _beside(listing, counts) for counts in inputs) and any(
        rows != [length] for counts in inputs for rows in _rows_in(listing, counts)
    )


def refuse_unstacked_lists(structure: Structure, groups: list[Group]) -> None:
    """Refuse a list without arrays that later verbs would read along the new dimension."""
    first = [group[0] for group in groups]
    lengths = [len(groups[0]), *_counts(first, 0)]
    for listing in listings(structure, lambda cls, length: cls is list and length in lengths):
        if _may_be_column(listing, first):
            raise listing.refused(
                structure,
                "a list without arrays that is as long as the rows, or as the inputs are many",
                "it could be a column or a constant. Wrap it in tt.Column to get one list an "
                "input, or make it a tuple or a tt.static field if it is a constant.",
            )


def _counts(leaves: Sequence[object], dim: int) -> _Counts:
    return [count_of(x, dim) if isinstance(x, WITH_ROWS) else None for x in leaves]


def _rows_in(listing: Listing, counts: _Counts) -> list[list[int]]:
    """The distinct numbers of rows in each entry that has any."""
    entries = [_distinct(counts[entry.start : entry.stop]) for entry in listing.entries]
    return [rows for rows in entries if rows]


def _distinct(counts: _Counts) -> list[int]:
    return [count for count in dict.fromkeys(counts) if count is not None]


def _disagree(listing: Listing, counts: _Counts) -> bool:
    entries = _rows_in(listing, counts)
    return any(rows != entries[0] for rows in entries)


def _beside(listing: Listing, counts: _Counts) -> list[int]:
    places = listing.places()
    return _distinct(counts[: places.start] + counts[places.stop :])
