"""`Windows`: a position is turned into the start of a window, and that into consecutive rows."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, final

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from .._arguments import integer
from .._arrays import kernels
from .._arrays.indexing import Positions, as_vector
from .._arrays.interop import is_numeric, is_ordinary, numbers_on_host, refuse_masked
from .._arrays.memory import check_size
from .._arrays.pages import Spans
from .._padding.spec import Padding
from .._rows.dense import Dense
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf, Question
from .._rows.rows import Rows, TreeOrView, rows_of_data, take_unless_shrunk
from .._rows.selection import Index
from .._tree.classes import Array, NumPyArray
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.torch_private import forward_ad_level
from .subset import among
from .view import Recipe, SelectedRows, Selection, ViewLeaf, ViewOfRows

T = TypeVar("T")

_LABELS_AT_ONCE = 2**16


@final
class Windows(ViewOfRows[T]):
    """Each row is `length` consecutive rows of `data`. They are numbered by their starts.

    An array `[n, ...]` gives batches `[batch, length, ...]`. A column or a `Ragged` gives a
    `Column` for each window. `tt.split(batch, sizes, dim=1)` parts the past from the future.

    Args:
        data: A tree, or another view.
        length: Rows in a window.
        stride: Rows from one start to the next.
        groups: A label for each row, such as the id of its series, with equal ones together. No
            window crosses a change of label, and each run of one label starts its strides anew.

    Examples:
        >>> windows = tt.data.Windows(torch.arange(7), 3, groups=list("aaaabbb"))
        >>> next(tt.iter_batches(windows, 8))
        tensor([[0, 1, 2], [1, 2, 3], [4, 5, 6]])
    """

    @verb
    def __init__(
        self,
        data: TreeOrView[T],
        length: int,
        *,
        stride: int = 1,
        groups: Array | Sequence[object] | None = None,
    ) -> None:
        length, stride = integer("length", length, 1), integer("stride", stride, 1)
        check_size(length, "one window", "Lower the length.")
        source = rows_of_data(data)
        runs = None if groups is None else _bounds_of_runs(groups, source.count)
        self._rows = self._rows_over(source, length, stride, runs)

    @staticmethod
    def _rows_over(data: Rows, length: int, stride: int, runs: NumPyArray | None) -> Rows:
        options = {"length": length, "stride": stride, "runs": runs}
        stride = min(stride, data.count + 1)  # as good as any longer one, and int64 holds it
        starts, expand = range(max(data.count - length + 1, 0)), functools.partial(_expand, length)
        leaves = [_windows_of(leaf, len(starts), length, expand) for leaf in data.leaves]
        if runs is None:
            count, locate = len(starts[::stride]), functools.partial(among, starts[::stride])
        else:
            count, locate = _starts_in_runs(runs, length, stride)
        at_every_start = Rows.of(leaves, data.structure, len(starts))
        selection = Selection(count, len(starts), locate, is_tabulated=False)
        recipe = Recipe("Windows", [data], options, options)
        windows = SelectedRows.of_data(recipe, at_every_start, selection)
        windows.blocks = data.blocks and data.blocks.reaching(length - 1).along(count, locate)
        return windows


def _starts_in_runs(runs: NumPyArray, length: int, stride: int) -> tuple[int, Any]:
    """The number of windows, and what finds their starts."""
    counts = np.maximum((np.diff(runs) - length) // stride + 1, 0)
    firsts = counts.cumsum() - counts  # the number of each run's first window
    shifts = runs[:-1] - firsts * stride

    def locate(windows: Positions) -> Positions:
        numbers = as_vector(windows)
        return torch.from_numpy(shifts.take(kernels.runs_of(numbers, firsts)) + numbers * stride)

    return int(counts.sum()), locate


def _windows_of(leaf: Leaf, count: int, length: int, expand: Any) -> Leaf:
    """A leaf with a window for each start. Of a plain array, that is one with overlapping rows."""
    array = leaf.value
    if not leaf.has_rows:
        return leaf
    if count and type(array) in (np.ndarray, np.memmap) and is_numeric(array):
        shape, strides = (count, length, *array.shape[1:]), (array.strides[0], *array.strides)
        return Dense(as_strided(array, shape, strides, writeable=False))
    if count and type(array) is Tensor and is_ordinary(array) and forward_ad_level() < 0:
        shape, strides = (count, length, *array.shape[1:]), (array.stride(0), *array.stride())
        return Dense(array.detach().as_strided(shape, strides))
    return _Windowed(leaf, count, length, expand)


def _expand(length: int, index: Index) -> Index:
    """Turn an index of the starts of windows into one of all their rows."""
    starts = as_vector(index.known)  # type: ignore[arg-type]
    check_size(8 * len(starts) * length, "the positions of these windows", "Take fewer at a time.")
    steps = np.arange(length if len(starts) else 0)
    return index.at(torch.from_numpy((starts[:, None] + steps).ravel()))


class _Windowed(ViewLeaf):
    def __init__(self, source: Leaf, count: int, length: int, expand: Any) -> None:
        super().__init__(count)
        self._source, self._length, self._expand = source, length, expand
        self._total = source.count()

    def take(self, index: Index) -> Any:
        rows = take_unless_shrunk(self._source, self._total, index.derived(self._expand))
        return leaf_of(rows).in_windows(self._length)

    def mapped_spans(self, index: Index) -> Iterable[Spans]:
        return self._source.mapped_spans(index.derived(self._expand))

    def per_row(self, question: Question, index: Index) -> NumPyArray:
        raise Fault("windows do not differ in length", "leave out group_by.")

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """Windows of sequences are padded as their rows are. Other windows are arrays already."""
        source = self._source
        if isinstance(source.model, Dense) and is_numeric(source.model.value):
            return super().padded(padding, among)
        padded = source.padded(padding)
        return self if padded is source else self._over(padded)

    def mask(self) -> Leaf | None:
        mask = self._source.mask()
        return mask and self._over(mask)

    def _over(self, source: Leaf) -> Leaf:
        return _Windowed(source, self._count, self._length, self._expand)


def _bounds_of_runs(groups: Any, count: int) -> NumPyArray:
    """Where each run of one label starts, and the end of the last. It holds few labels at once."""
    refuse_masked([groups])
    if not isinstance(groups, Tensor | list | tuple):
        groups = np.asarray(groups)
    if getattr(groups, "ndim", 1) != 1 or len(groups) != count:
        raise BadArgument(
            ValueError,
            f"groups must have a label for each of the {count} rows. Got {brief(groups)}.",
        )
    starts: dict[object, int] = {}
    for first in range(0, count, _LABELS_AT_ONCE):
        before = max(first - 1, 0)
        labels = _as_vector(groups[before : first + _LABELS_AT_ONCE])
        try:
            changes = np.flatnonzero(np.append(not first, labels[1:] != labels[:-1]))
            for row, label in zip(
                (changes + before).tolist(), labels[changes].tolist(), strict=True
            ):
                _add_run(starts, label, row)
        except TypeError as error:  # pandas' NA does not compare, and a list does not hash
            detail = f"groups must be labels without gaps, such as integers or text: {error}."
            raise BadArgument(TypeError, detail) from error
    return np.array([*starts.values(), count], np.int64)


def _as_vector(labels: Any) -> NumPyArray:
    if isinstance(labels, Tensor):
        return numbers_on_host(labels)
    return labels if isinstance(labels, np.ndarray) else np.fromiter(labels, object, len(labels))


def _add_run(starts: dict[object, int], label: Any, row: int) -> None:
    # A 0-d tensor hashes by its address, so its coming back would go unnoticed.
    label = label.item() if isinstance(label, Tensor) else label
    if label is None or label != label:
        raise BadArgument(ValueError, f"row {row} has no label in groups. Drop it, or give it one.")
    if starts.setdefault(label, row) != row:
        raise BadArgument(
            ValueError,
            f"groups are not sorted: {brief(label)} of row {starts[label]} comes back at row "
            f"{row}. Sort the rows by their label, and within each by time.",
        )
