"""A tree as a map-style dataset."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from torch.utils.data import Dataset

from .._arrays import kernels
from .._batches.read_ahead import ReadAhead
from .._collate.samples import LazySamples
from .._rows.index import take_tree
from .._rows.rows import Rows, TreeOrView, rows_of_data
from .._rows.selection import index_of
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import unnamed, verb
from .._views.view import HoldsRows
from ._consumers import UnlessPassedOn

T = TypeVar("T")


class TreeDataset(HoldsRows, Dataset[T]):
    """The rows of a tree or of a view as a dataset. A batch is read with one gather a leaf.

    It works with any `collate_fn`. With `tt.collate`, the batch is never split into samples.

    Examples:
        >>> dataset = tt.data.TreeDataset({"x": torch.arange(3), "name": ["a", "b", "c"]})
        >>> next(iter(torch.utils.data.DataLoader(dataset, batch_size=2, collate_fn=tt.collate)))
        {'x': tensor([0, 1]), 'name': Column(['a', 'b'])}
    """

    _own_attributes = ("_rows", "_read_ahead")

    @verb
    def __init__(self, tree: TreeOrView[T]) -> None:
        self._rows = rows_of_data(tree)

    @functools.cached_property
    def _read_ahead(self) -> ReadAhead | None:
        return ReadAhead.of(self._rows)

    def __len__(self) -> int:
        return self._rows.count

    @verb
    def __getitem__(self, idx: object) -> T:
        return take_tree(self._rows, idx)  # type: ignore[no-any-return]

    @UnlessPassedOn
    @verb
    def __getitems__(self, indices: Sequence[int]) -> Sequence[T]:
        # A subclass that transforms its samples must not be bypassed.
        if type(self).__getitem__ is not TreeDataset.__getitem__:
            return [self[position] for position in indices]
        rows = self._rows
        indices = indices if isinstance(indices, (list, *ARRAY_TYPES, range)) else list(indices)
        if self._read_ahead and self._read_ahead.is_cold():
            self._read_ahead.ask_for(index_of(indices, rows.count).settled())
        values, declined = attempt = kernels.gather(rows.values, indices, rows.count)
        if declined:
            values = rows.take(index_of(indices, rows.count), attempt)
        samples = LazySamples(rows, values, len(indices))
        # Bare arrays go to functions such as `torch.stack`, which take only a real list.
        is_bare = rows.structure is None and samples.size and not samples.rejoins()
        return samples.data if is_bare else samples


def _reduce_rows(rows: Rows) -> tuple[Any, ...]:
    """The `__getstate__` of a user's subclass may hand pickle our attributes as they are."""
    holder: TreeDataset[Any] = object.__new__(TreeDataset)
    holder._rows = rows
    return getattr, (holder, "_rows")


Rows.__reduce__ = _reduce_rows  # type: ignore[assignment, method-assign]


def dataset_of(tree: T) -> TreeDataset[T]:
    """`TreeDataset(tree)` for another verb, whose name an error about `tree` should have."""
    dataset: TreeDataset[T] = object.__new__(TreeDataset)
    unnamed(TreeDataset.__init__)(dataset, tree)
    return dataset
