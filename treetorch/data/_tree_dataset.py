"""A tree as a map-style dataset."""

from collections.abc import Sequence
from typing import TypeVar

from torch.utils.data import Dataset

from .._arrays.sharded import Sharded
from .._collate.samples import LazySamples
from .._rows.index import index
from .._rows.kinds import RAGGED
from .._rows.pickling import HoldsRows
from .._rows.selection import Selection
from .._rows.shards import Shards, rows_of_data
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import unnamed, verb
from .._tree.nodes.base import ROWS

T = TypeVar("T")

_index = unnamed(index)


class TreeDataset(HoldsRows, Dataset[T]):
    """The rows of a tree or of `Shards` as a dataset. A batch is read with one gather a leaf.

    It works with any `collate_fn`. With `tt.collate`, the batch is never split into samples.

    Examples:
        >>> dataset = tt.data.TreeDataset({"x": torch.arange(3), "name": ["a", "b", "c"]})
        >>> next(iter(torch.utils.data.DataLoader(dataset, batch_size=2, collate_fn=tt.collate)))
        {'x': tensor([0, 1]), 'name': Column(['a', 'b'])}
    """

    @verb
    def __init__(self, tree: T | Shards[T]) -> None:
        self._rows = rows_of_data(tree)

    def __len__(self) -> int:
        return self._rows.count

    @verb
    def __getitem__(self, idx: object) -> T:
        selection = Selection(idx, self._rows.count)
        if selection.purpose != ROWS and Sharded not in map(type, self._rows.leaves):
            return _index(self._rows.build(self._rows.leaves), idx)  # type: ignore[no-any-return]
        return self._rows.build(selection.apply(self._rows))  # type: ignore[no-any-return]

    @verb
    def __getitems__(self, indices: Sequence[int]) -> Sequence[T]:
        # A subclass that transforms its samples must not be bypassed.
        if type(self).__getitem__ is not TreeDataset.__getitem__:
            return [self[position] for position in indices]
        is_ready = isinstance(indices, (*ARRAY_TYPES, range))
        selection = Selection(indices if is_ready else list(indices), self._rows.count)
        if not len(indices):
            return []
        samples = LazySamples(self._rows.with_leaves(selection.apply(self._rows), len(indices)))
        # Bare arrays go to functions such as `torch.stack`, which take only a real list.
        is_bare = self._rows.structure is None and self._rows.kinds != [RAGGED]
        return samples.data if is_bare else samples


def dataset_of(tree: T) -> TreeDataset[T]:
    """For another verb, whose name an error about `tree` should have."""
    dataset: TreeDataset[T] = object.__new__(TreeDataset)
    unnamed(TreeDataset.__init__)(dataset, tree)
    return dataset
