"""What all views share. Each wraps the leaves of its data, so views nest in any order."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from torch import Tensor

from .._arrays import kernels
from .._arrays.indexing import Positions, as_vector, digest
from .._arrays.pages import Spans
from .._padding.option import PadOption
from .._padding.spec import Padding
from .._pickles import PickledPlainly
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf, Question
from .._rows.rows import Rows, View, take_unless_shrunk
from .._rows.selection import Index, index_of, rows_at
from .._tree import registry
from .._tree.classes import NumPyArray
from .._tree.errors import Fault, located
from .._tree.nodes.base import HoldsArrays, Node, Purpose
from .._tree.structure import Structure
from .._tree.treedef import structure_in

T = TypeVar("T")

# From the positions of a view's rows to those of its data's.
Locate = Callable[[Positions], Positions]

_VIEWS: dict[str, type["ViewOfRows[Any]"]] = {}  # by the name that a pickle has for each


class HoldsRows(PickledPlainly):
    _rows: Rows
    _own_attributes: tuple[str, ...] = ("_rows",)

    def _stored(self) -> dict[str, Any]:
        return self._rows.stored()

    def _restore(self, stored: dict[str, Any]) -> None:
        self._rows = restored_rows(stored)


def restored_rows(stored: dict[str, Any]) -> Rows:
    """What has two meanings is not refused again: the release that stored it had accepted it."""
    if "leaves" in stored:
        return Rows(stored["leaves"], structure_in(stored["treedef"]), stored["rows"])
    return _VIEWS[stored.get("view", "Shards")]._restored_rows(stored)


class ViewOfRows(HoldsRows, View[T]):
    """The base of the public views."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _VIEWS.setdefault(cls.__name__, cls)
        verbs = "BatchLoader, iter_batches, TreeDataset, index, num_rows or another view"
        refuse_as_tree(cls, verbs)

    @classmethod
    def _restored_rows(cls, stored: dict[str, Any]) -> Rows:
        return cls._rows_over(*map(restored_rows, stored["sources"]), **stored["options"])

    _rows_over: Callable[..., Rows]  # from the rows of the data, and the options of a `Recipe`

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} rows>"


class _NoTree(Node[object, None]):
    verbs: str

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> NoReturn:
        raise Fault(
            f"a tt.data.{self.cls.__name__} is no tree",
            f"give it, by itself, to {self.verbs}. Apply anything else to its data first, or to "
            "the batches.",
        )

    unflatten = flatten  # type: ignore[assignment]


def refuse_as_tree(cls: type, verbs: str) -> None:
    node = _NoTree(cls, mutable=False)
    node.verbs = verbs
    registry.set_node(node)


class Recipe(NamedTuple):
    """What makes the rows of a view again. Pickles store `options`, and states the `terms`."""

    view: str
    sources: list[Rows]
    options: dict[str, Any] | Callable[[], dict[str, Any]]  # a function, if they take long to make
    terms: dict[str, Any]


class ViewRows(Rows):
    is_stored = False
    recipe: Recipe

    @classmethod
    def by(cls, recipe: Recipe, leaves: list[Leaf], structure: Structure, count: int) -> Rows:
        rows: Any = cls.of(leaves, structure, count)
        rows.recipe, rows.is_rearranged = recipe, True
        return rows  # type: ignore[no-any-return]

    @functools.cached_property
    def identity(self) -> str | None:
        if not self.is_rearranged:
            return None
        view, sources, _, terms = self.recipe
        given = [f"{name}={_short(value)}" for name, value in terms.items()]
        data = ", ".join([source.identity or f"{source.count} rows" for source in sources])
        data = data or f"{self.count} rows"
        if len(sources) > 1:
            data = digest(np.frombuffer(data.encode(), np.uint8))
        return f"{view}({', '.join([data, *given])})"

    @functools.cached_property
    def mapped_extents(self) -> list[range]:
        return [array for source in self.recipe.sources for array in source.mapped_extents]

    def take(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        if index.is_strict and index.copies:  # that of a loader, or of another view
            return self._copy(index, attempt)
        try:
            positions = index.positions(self.count, "a view")
        except IndexError as error:
            raise located(error, ())  # noqa: B904 (it sets the cause)
        copying = rows_at(positions if isinstance(positions, range) else positions.clone())
        copying.is_strict = index.is_strict
        taken = self._copy(copying, attempt)
        return self.like(taken, 1).take(index_of(0)) if isinstance(index.known, int) else taken

    _copy = Rows.take

    def stored(self) -> dict[str, Any]:
        view, sources, options, _ = self.recipe
        options = options() if callable(options) else options
        return {"view": view, "sources": [x.stored() for x in sources], "options": options}


def _short(term: object) -> object:
    return digest(as_vector(term)) if isinstance(term, Tensor | np.ndarray) else term


class ViewLeaf(Leaf):
    """A leaf of a view. The kernel for plain rows tries its `value`, which is None by default."""

    def __init__(self, count: int) -> None:
        super().__init__(None)
        self._count = count

    def count(self) -> Any:
        return self._count

    @functools.cached_property
    def model(self) -> Leaf:
        return blank_of(self)

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        taken = leaf_of(self.take(index))
        return question(taken, rows_at(range(taken.count())))

    def lengths(self, dim: int, index: Index) -> NumPyArray:
        return self.per_row(lambda leaf, own: leaf.lengths(dim, own), index)


def blank_of(leaf: Leaf) -> Leaf:
    return leaf_of(leaf.take(rows_at(range(0))))


class Selection:
    """`count` of the `total` rows of some data, which `locate` finds."""

    def __init__(self, count: int, total: int, locate: Locate, is_tabulated: bool) -> None:
        """`is_tabulated` says that the positions of all its rows are sure to fit in memory."""
        self.count, self.total, self.locate = count, total, locate
        self._is_tabulated = is_tabulated

    def index_in_data(self, index: Index) -> Index:
        return index.at(self.locate(index.positions(self.count)), index.cuts)

    def among(self, own: Positions | None) -> Positions | None:
        """The rows of the data that have a say in `Leaf.padded`, or None for all."""
        return (
            self.locate(range(self.count) if own is None else own) if self._is_tabulated else None
        )


class SelectedRows(ViewRows):
    """A batch finds its positions once, and is then taken from `data` like any other."""

    data: Rows
    selection: Selection

    @classmethod
    def of_data(cls, recipe: Recipe, data: Rows, selection: Selection) -> Rows:
        leaves = [_Selected(leaf, selection) if leaf.has_rows else leaf for leaf in data.leaves]
        rows: Any = cls.by(recipe, leaves, data.structure, selection.count)
        rows.data, rows.selection, rows.paddings = data, selection, data.paddings
        return rows  # type: ignore[no-any-return]

    def resolved(self, positions: Positions) -> tuple[Rows, Positions]:
        return self.data.resolved(self.selection.locate(positions))

    def _copy(self, index: Index, attempt: kernels.Attempt | None = None) -> list[Any]:
        return self.data.take(self.selection.index_in_data(index))

    def padded(self, pad: PadOption, among: Positions | None = None) -> Rows:
        if pad is None:
            return self
        data = self.data.padded(pad, self.selection.among(among))
        return self.of_data(self.recipe, data, self.selection)


class _Selected(ViewLeaf):
    def __init__(self, source: Leaf, selection: Selection) -> None:
        super().__init__(selection.count)
        self._source, self._selection = source, selection

    def _in_data(self, index: Index) -> Index:
        return index.derived(self._selection.index_in_data)

    def take(self, index: Index) -> Any:
        return take_unless_shrunk(self._source, self._selection.total, self._in_data(index))

    def mapped_spans(self, index: Index) -> Iterable[Spans]:
        return self._source.mapped_spans(self._in_data(index))

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        return self._source.per_row(question, self._in_data(index))

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        source = self._source.padded(padding, self._selection.among(among))
        return self if source is self._source else _Selected(source, self._selection)

    def mask(self) -> Leaf | None:
        mask = self._source.mask()
        return mask and _Selected(mask, self._selection)
