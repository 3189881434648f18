"""The rows of a tree or of a view: the one interface that `index` and the loaders take rows by."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from .._arrays import kernels
from .._arrays.indexing import Positions
from .._arrays.mapped import for_pickling
from .._arrays.memory import check_pieces
from .._arrays.segments import is_jagged, share_offsets
from .._padding.masks import MaskPlaces, wants_masks
from .._padding.option import PadOption
from .._padding.spec import Padding, paddings_for
from .._tree.builds import flatten, unflatten, unflatten_in_a_loop, unflatten_many
from .._tree.column import Column, CopiedColumn
from .._tree.errors import BadArgument, Fault
from .._tree.nodes.base import RESHAPE, ROWS, Purpose
from .._tree.structure import Group, Structure, each_leaf, leaf_paths
from .._tree.treedef import TreeDef
from .blocks import Blocks
from .guesses import refuse_row_long_constants
from .kinds import Classifier, leaf_of, require_rows, wrong_column_length
from .leaf import Constant, Leaf
from .selection import Index

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Rows:
    """A flattened tree whose leaves, but for the constants, have `count` rows along `dim`."""

    is_stored = True  # whether `values` are the leaves of a tree as they are
    is_rearranged = False  # whether they are other than the rows of some trees in their order
    paddings: Sequence[Padding | None] = ()  # after `padded`, those that its leaves took
    blocks: Blocks | None = None  # if they are decoded a block at a time
    rows_at_once = 0  # the most that `loaded` should be given, if it has a limit
    _leaves: list[Leaf] | None = None

    def __init__(self, values: list[Any], structure: Structure, count: int, dim: int = 0) -> None:
        self.values, self.structure, self.count, self.dim = values, structure, count, dim

    @classmethod
    def of(cls, leaves: list[Leaf], structure: Structure, count: int, dim: int = 0) -> "Rows":
        rows = cls([leaf.value for leaf in leaves], structure, count, dim)
        rows._leaves = leaves
        return rows

    @property
    def leaves(self) -> list[Leaf]:
        """Made on first use, since nobody asks for them while the kernel takes all values."""
        if self._leaves is None:
            self._leaves = [leaf_of(value, self.dim) for value in self.values]
        return self._leaves

    @property
    def identity(self) -> str | None:
        """If they are rearranged, what a state must agree on."""
        return None

    @functools.cached_property
    def mapped_extents(self) -> list[range]:
        """The addresses of the arrays beneath them that may be mapped files."""
        return [array for leaf in self.leaves for array in leaf.mapped_extents()]

    def resolved(self, positions: Positions) -> tuple["Rows", Positions]:
        """The rows that hold those of a view, and the positions in them."""
        return self, positions

    def loaded(self, positions: Positions) -> tuple["Rows", Positions]:
        """Like `resolved`, for one plan whose rows are best decoded all together."""
        return self, positions

    def take(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        """What each leaf gives. The kernel goes first, unless it has had its `attempt`."""

        def take_leaf(leaf: Leaf) -> object:
            return take_unless_shrunk(leaf, self.count, index)

        if attempt is None and index.is_whole and not self.dim:
            key = index.known if index.copies and index.known is not None else index.first
            attempt = kernels.gather(self.values, key, self.count)
        taken, declined = attempt = attempt or kernels.declined(self.values)
        if declined:
            share_offsets(kernels.finish(self.structure, attempt, take_leaf, self.leaves), declined)
        return taken

    def unless_ambiguous(self) -> "Rows":
        """Refuse a sequence that could be a column or a constant.

        This is for a tree that a user gave. A piece that was cut from it leaves no doubt.
        """
        if any(leaf.precedence > 1 for leaf in self.leaves):
            refuse_row_long_constants(self.structure, self.values, self.count)
        return self

    def split(self, sizes: list[int]) -> list[Any]:
        """Trees of consecutive views."""
        pieces = each_leaf(self.structure, lambda leaf: leaf.cut(sizes), self.leaves)
        if sum(map(is_jagged, self.values)) < 2:
            return unflatten_many(self.structure, pieces, len(sizes))
        by_tree = map(list, zip(*pieces, strict=True))
        return [self.build(share_offsets(values, range(len(values)))) for values in by_tree]

    def unbind(self) -> list[Any]:
        """A tree of views for each row."""
        check_pieces(self.count)
        pieces = each_leaf(self.structure, lambda leaf: leaf.each_row(self.count), self.leaves)
        return unflatten_many(self.structure, pieces, self.count)

    def padded(self, pad: PadOption, among: Positions | None = None) -> "Rows":
        """The same rows, which come padded as they are taken. For `among`, see `Leaf.padded`."""
        if pad is None:
            return self
        if self.dim:
            raise BadArgument(ValueError, "pad needs the rows in dimension 0. Leave dim=0.")

        def pad_leaf(leaf: Leaf, padding: Padding | None) -> Leaf:
            return leaf.padded(padding, among) if padding and leaf.has_rows else leaf

        paddings = paddings_for(pad, self.structure)
        leaves = each_leaf(self.structure, pad_leaf, self.leaves, paddings)
        rows = Rows.of(leaves, self.structure, self.count)
        rows.is_stored = self.is_stored
        changes = zip(paddings, self.leaves, leaves, strict=True)
        rows.paddings = [None if new is old else padding for padding, old, new in changes]
        return _MaskedRows(rows) if wants_masks(rows.paddings) else rows

    def like(self, values: list[Any], count: int) -> "Rows":
        """The rows of `values` that were taken from these rows, and so need no check."""
        return Rows(values, self.structure, count, self.dim)

    def build(self, values: list[Any]) -> Any:
        return unflatten(self.structure, values)

    def builder(self) -> Callable[[Structure, list[Any]], Any]:
        """`build` for a loop, which passes `structure` too."""
        return unflatten_in_a_loop()

    def stored(self) -> dict[str, Any]:
        """What a pickle holds.

        The leaves go apart, so that a mapped one can go as its place in a file.
        """
        values = [Column(x) if type(x) is CopiedColumn else for_pickling(x) for x in self.values]
        return {"treedef": TreeDef(self.structure), "rows": self.count, "leaves": values}


def take_unless_shrunk(leaf: Leaf, expected: int, index: Index) -> Any:
    if leaf.has_rows and (count := leaf.count()) < expected:
        detail = f"{count} rows against {expected} at first. Make the batches anew."
        raise Fault("the data has shrunk", detail)
    return leaf.take(index)


class _MaskedRows(Rows):
    """Padded rows. What `take` gives has a second half, with the mask of each leaf or None."""

    def __init__(self, rows: Rows) -> None:
        super().__init__([None] * 2 * len(rows.values), rows.structure, rows.count)
        self.paddings, self.is_stored = rows.paddings, rows.is_stored
        pairs = zip(rows.leaves, rows.paddings, strict=True)
        masks = [leaf.mask() if wants_masks([padding]) else None for leaf, padding in pairs]
        self._places = MaskPlaces(rows.structure, rows.paddings, masks)
        masked = Rows.of([mask or Constant(None) for mask in masks], rows.structure, rows.count)
        self._halves = rows, masked

    def take(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        taken = attempt[0] if attempt else []
        taken[:] = [value for half in self._halves for value in half.take(index)]
        return taken

    def build(self, values: list[Any]) -> Any:
        half = len(values) // 2
        return self._places.build(values[:half], values[half:])

    def builder(self) -> Callable[[Structure, list[Any]], Any]:
        return lambda _, values: self.build(values)


class View(Generic[T_co]):
    """Rows that are not copied until they are asked for. The verbs know a view by its `_rows`."""

    _rows: Rows

    def __len__(self) -> int:
        return self._rows.count


# Only where this is recursive does mypy take `T` from a view's batches, and not from the view.
TreeOrView: TypeAlias = T | View["TreeOrView[T]"]


def rows_of_data(data: object, dim: int = 0) -> Rows:
    """The rows of a tree or of a view."""
    if not isinstance(data, View):
        return as_rows(data, dim)
    if dim != 0:
        name = type(data).__name__
        raise BadArgument(ValueError, f"the rows of {name} are in dimension 0. Leave dim=0.")
    return data._rows


def as_rows(
    tree: object, dim: int = 0, purpose: Purpose | None = None, *, any_column: bool = False
) -> Rows:
    classifier = Classifier()
    values, structure = flatten(tree, classifier.is_column, purpose or (RESHAPE if dim else ROWS))
    return checked_rows(values, structure, classifier, dim, any_column).unless_ambiguous()


def checked_rows(
    values: Group,
    structure: Structure,
    classifier: Classifier,
    dim: int = 0,
    any_column: bool = False,
) -> Rows:
    """The rows of a flattened tree, whose leaves must agree on their number.

    With `any_column`, a list of numbers is enough to tell it.
    """
    leaves = each_leaf(structure, classifier.leaf, values, [dim] * len(values))
    if not (any_column and any(type(value) is list for value in values)):
        require_rows(values)
    counts = each_leaf(structure, lambda leaf: leaf.count(), leaves)
    precedences = [leaf.precedence for leaf in leaves]
    first = precedences.index(min(precedences))
    for place, count in enumerate(counts):
        if count is not None and count != counts[first]:
            paths = leaf_paths(structure)
            fault = wrong_column_length(count, counts[first])
            if not isinstance(values[place], list):
                fault = Fault(
                    "unequal row counts",
                    f"{count} rows against {counts[first]} at {paths[first]}. Make an array that "
                    "all rows share a tt.static field, or keep it outside the tree. Wrap a list "
                    "with one array a row in tt.Column.",
                )
            fault.prepend(paths[place])
            raise fault
    return Rows.of(leaves, structure, counts[first], dim)


def rows_of_input(
    groups: list[Group], number: int, structure: Structure, classifier: Classifier
) -> Rows:
    try:
        return checked_rows([x[number] for x in groups], structure, classifier, any_column=True)
    except Fault as fault:
        fault.problem += f" in input {number}"
        raise
