"""What the verbs ask of each kind of leaf, and the kind that has no rows."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from .._arrays.copying import own_entries
from .._arrays.indexing import Positions
from .._arrays.pages import Spans
from .._arrays.write import Footprint, Write
from .._padding.masks import mask_of
from .._padding.spec import Padding
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.column import Column
from .._tree.equality import same
from .._tree.errors import Fault, contrast, differs, kind_differs
from .._tree.registry import is_node
from .._tree.structure import Group
from .._tree.value_checks import TracedPlace
from .selection import Index, rows_at

Take = Callable[[Index], Any]
# Gives a vector with an entry for each of those rows of a leaf.
Question = Callable[[Any, Index], NumPyArray]


class Everywhere(NamedTuple):
    """A number that `assign_` was given for a whole subtree."""

    number: Any


class Leaf:
    """One leaf of a tree, seen as rows along `dim`. Each kind is a subclass: see `leaf_of`."""

    has_rows = True
    # In a tree, the leaf with the lowest precedence tells the rows that the others must have.
    precedence = 0
    # If `collate` gives this kind back from its rows, the function that joins them.
    rejoin: Callable[[Group], object] | None = None

    def __init__(self, value: Any, dim: int = 0) -> None:
        self.value, self.dim = value, dim

    @property
    def model(self) -> "Leaf":
        """A leaf of the kind that `take` gives. That of a view has no rows."""
        return self

    def count(self) -> Any:
        """The number of its rows as of now, or None for a constant."""
        return len(self.value)

    def take(self, index: Index) -> Any:
        raise NotImplementedError

    def cut(self, sizes: list[int]) -> Sequence[object]:
        """Consecutive views of those sizes."""
        spans = pairwise(accumulate(sizes, initial=0))
        return [self.take(rows_at(range(*span), copies=False)) for span in spans]

    def each_row(self, count: int) -> Sequence[Any]:
        """A view of each of its `count` rows."""
        return list(self.value)

    def in_windows(self, length: int) -> Any:
        """Each `length` of its rows as one."""
        return self.in_groups([length] * (self.count() // length))

    def in_groups(self, sizes: list[int]) -> Any:
        """A `Column` of its rows for each of the sizes."""
        rows = iter(self.each_row(sum(sizes)))
        return Column([Column(islice(rows, size)) for size in sizes])

    def is_alike(self, value: object) -> bool:
        """Whether `value` is of a kind that it can be joined with."""
        return type(value) is type(self.value)

    def join(self, values: Group, padding: Padding | None, place: TracedPlace = None) -> Any:
        """The rows of `values` end to end. They are alike, and this leaf is the first."""
        raise NotImplementedError

    def stack(self, values: Group, padding: Padding | None, place: TracedPlace, hint: str) -> Any:
        """Each of `values` as one row."""
        if self.dim != 0:
            raise Fault("per-row values have one dimension", "stack them along dim=0.")
        return own_entries(Column(values))

    def plan_write(self, index: Index, value: Any, written: Footprint) -> Write | None:
        """Check all that could go wrong, and write nothing yet."""
        raise NotImplementedError

    def arrays(self) -> tuple[Any, ...]:
        """The arrays that it consists of: none, its values, or its values and their offsets."""
        return ()

    @staticmethod
    def of_arrays(*arrays: Any) -> Any:
        """A value of this kind, from such arrays."""
        return arrays[0]

    def over(self, *arrays: Any) -> "Leaf":
        """A leaf whose rows are those of such arrays."""
        return type(self)(self.of_arrays(*arrays))

    def stored(self) -> object:
        """What `by_kernel` reads."""
        return self.value

    def by_kernel(self, stored: object, wanted: Positions, cuts: NumPyArray | None) -> object:
        """A copy of those rows, or None if the kernel for this kind declines."""
        return None

    def mapped_extents(self) -> list[range]:
        """The addresses of what it stores, where that may be a mapped file."""
        return []

    def mapped_spans(self, index: Index) -> Iterable[Spans]:
        """The bytes of such files that `take` would read."""
        return ()

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        """Put `question` to the leaves in which those rows are stored."""
        return question(self, index)

    def lengths(self, dim: int, index: Index) -> NumPyArray:
        """The size of each of those rows, in that dimension of its own."""
        raise Fault(
            "its rows do not differ in length",
            "name a Ragged or a column of sequences. tt.data.BatchSampler takes any lengths.",
        )

    def fixed_size(self, axis: int) -> int | None:
        """The size of its rows in that dimension of theirs, unless this kind lets it differ."""
        return None

    def sizes(self, axis: int, index: Index) -> NumPyArray:
        """Like `lengths`, for any dimension of any kind."""
        if (size := self.model.fixed_size(axis)) is None:
            return self.lengths(axis, index)
        return np.full(len(index.positions(self.count())), size)

    def shapes(self, source: "Leaf") -> set[tuple[int, ...]]:
        """The shapes of the rows of `source`, if this kind lets a later dimension differ."""
        return set()

    def padded(self, padding: Padding, among: Positions | None = None) -> "Leaf":
        """The same rows, which come padded. It is this leaf if `padding` leaves it as it is.

        What the padding cannot be applied to is refused at once. If only the rows `among` these
        will be taken, the others have no say.
        """
        take = self.model.padder(padding, self, range(self.count()) if among is None else among)
        return self if take is None else PaddedLeaf(self, padding, take)

    def padder(self, padding: Padding, source: "Leaf", among: Positions) -> Take | None:
        """What takes rows of `source` padded. That is this leaf, or has it as its `model`."""
        return None

    def mask(self) -> "Leaf | None":
        """If this leaf came from `padded`, a leaf whose rows are the masks of its own."""
        return None


class _Computed(Leaf):
    """A leaf with as many rows as `source`, which the function `take` makes."""

    def __init__(self, source: Leaf, take: Take) -> None:
        super().__init__(None)  # the kernel for plain rows must not take it
        self.count, self.take = source.count, take  # type: ignore[method-assign, assignment]


class PaddedLeaf(_Computed):
    def __init__(self, source: Leaf, padding: Padding, take: Take) -> None:
        # The mask is as large as the batch, so the two share the work.
        super().__init__(source, take if padding.mask is None else lambda i: i.derived(take))
        self._source, self._padding = source, padding

    def mask(self) -> Leaf | None:
        def take_mask(index: Index) -> object:
            return mask_of(self.take(index), self._padding, lambda n: self._source.sizes(n, index))

        # A field with one number a row may have been cast, but has no padding.
        return _Computed(self, take_mask) if self.take(rows_at(range(0))).ndim > 1 else None


class Constant(Leaf):
    has_rows, precedence = False, 3

    def count(self) -> None:
        return None

    def take(self, index: Index) -> Any:
        return self.value

    def each_row(self, count: int) -> Sequence[Any]:
        return [self.value] * count

    def is_alike(self, value: object) -> bool:
        return True  # `one_constant` judges that

    def join(self, values: Group, padding: Padding | None, place: TracedPlace = None) -> Any:
        return one_constant(values, "Put per-row values in a list.")

    def stack(self, values: Group, padding: Padding | None, place: TracedPlace, hint: str) -> Any:
        return one_constant(values, hint)

    def plan_write(self, index: Index, value: Any, written: Footprint) -> None:
        one_constant([self.value, value])


def one_constant(values: Sequence[object], hint: str = "") -> object:
    """The value that all inputs must have."""
    first = values[0]
    for position, value in enumerate(values):
        if value is first:
            continue
        if isinstance(value, ARRAY_TYPES) or is_node(value):
            raise kind_differs(position, value, first)
        if not same(first, value):
            detail = f"{contrast(value, first)}. A constant must be equal in all inputs. {hint}"
            raise differs(position, detail.rstrip())
    return first


def check_rows_to_pad(
    source: Leaf, among: Positions, padding: Padding, dim: int, dtype: Any
) -> None:
    """Raise now what a later batch would: a row is too long, or the fill does not suit them."""
    if padding.length is not None and dim == padding.first_dim:
        lengths = padding.truncated(source.lengths(dim, rows_at(among)))
        if len(lengths) and lengths[row := lengths.argmax()] > padding.rounded(0):
            raise padding.too_long(f"row {row}", lengths[row])
    padding.fill_for(dtype, False)
    try:
        padding.fill_for(dtype, True)
    except Fault:
        lengths = source.lengths(0, rows_at(among))
        lengths = padding.truncated(lengths) if padding.first_dim == 0 else lengths
        if len(set(lengths.tolist())) > 1:  # or no batch needs the fill
            raise
