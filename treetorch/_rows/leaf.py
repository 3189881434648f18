"""What the verbs ask of each kind of leaf, and the kind that has no rows."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from .._arrays.basics import Positions
from .._arrays.copying import own_entries
from .._arrays.write import Footprint, Write
from .._padding.spec import Padding
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.column import Column
from .._tree.equality import same
from .._tree.errors import Fault, contrast, differs, kind_differs
from .._tree.registry import is_node
from .._tree.structure import Group
from .._tree.value_checks import TracedPlace
from .selection import Index, rows_at


class Everywhere(NamedTuple):
    """A number that `assign_` was given for a whole subtree."""

    number: Any


class Leaf:
    """One leaf of a tree, seen as rows along `dim`. Each kind is a subclass: see `leaf_of`."""

    has_rows = True
    # Of the leaves of a tree, the one of the lowest rank tells the rows that the others must have.
    rank = 0
    # If `collate` gives this kind back from its rows, the function that joins them.
    rejoin: Callable[[Group], object] | None = None

    def __init__(self, value: Any, dim: int = 0) -> None:
        self.value, self.dim = value, dim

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

    def by_kernel(self, stored: object, wanted: Positions) -> object:
        """For a kind with a kernel of its own: a copy of those rows, or None if it declines."""
        return None

    def parts(self) -> Iterable["Leaf"]:
        """The leaves in which its rows are stored."""
        return [self]

    def lengths(self, dim: int) -> NumPyArray:
        """The size of each row in that dimension of its own."""
        raise Fault(
            "its rows do not differ in length",
            "name a Ragged or a column of sequences. tt.data.BatchSampler takes any lengths.",
        )

    def shapes(self) -> set[tuple[int, ...]]:
        """Those of its rows, if they can differ in a later dimension than their first."""
        return set()

    def padder(self, padding: Padding, source: "Leaf") -> Callable[[Index], object] | None:
        """What takes rows of `source` padded, or None if `padding` leaves this kind as it is.

        `source` is this leaf, or one that stores rows like these in another way. What the padding
        cannot be applied to is refused at once.
        """
        return None


class Constant(Leaf):
    has_rows, rank = False, 3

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


def check_rows_to_pad(source: Leaf, padding: Padding, dim: int, dtype: Any) -> None:
    """Raise now what a later batch would: a row is too long, or the fill does not suit them."""
    if padding.length is not None and dim == padding.first_dim:
        lengths = source.lengths(dim)
        if len(lengths) and lengths[row := lengths.argmax()] > padding.rounded(0):
            raise padding.too_long(f"row {row}", lengths[row])
    padding.fill_for(dtype, False)
    try:
        padding.fill_for(dtype, True)
    except Fault:
        if len(set(source.lengths(0).tolist())) > 1:  # or no batch needs the fill
            raise
