"""A tree as a map-style dataset."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset

from .._engine.errors import reports_paths
from .._engine.nodes.base import ROWS
from .._engine.treedef import LEAF
from .._ops.index import Selection, index
from .._ops.rows import Rows, as_rows
from .._ops.samples import LazySamples

T = TypeVar("T")


class TreeDataset(Dataset[T]):
    """The rows of `tree` as a dataset. A DataLoader reads each batch with one gather a leaf.

    It works with any `collate_fn`. With `tt.collate`, the batch is never split into samples.

    Examples:
        >>> dataset = tt.data.TreeDataset({"x": torch.arange(3), "name": ["a", "b", "c"]})
        >>> next(iter(torch.utils.data.DataLoader(dataset, batch_size=2, collate_fn=tt.collate)))
        {'x': tensor([0, 1]), 'name': Column(['a', 'b'])}
    """

    @reports_paths
    def __init__(self, tree: T) -> None:
        self._rows = as_rows(tree)

    def __len__(self) -> int:
        return self._rows.count

    def __getitem__(self, idx: Any) -> T:
        selection = Selection(idx)
        if selection.view != ROWS:
            return index(self._rows.build(self._rows.leaves), idx)  # type: ignore[no-any-return]
        return self._rows.build(_index(self._rows, selection))  # type: ignore[no-any-return]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[T]:
        # A subclass that transforms its samples must not be bypassed.
        if type(self).__getitem__ is not TreeDataset.__getitem__ or not len(indices):
            return [self[position] for position in indices]
        selection = Selection(torch.from_numpy(np.array(indices)))
        samples = LazySamples(self._rows.with_leaves(_index(self._rows, selection), len(indices)))
        # Bare arrays go to functions such as `torch.stack`, which take only a real list.
        return samples.data if self._rows.treedef == LEAF else samples


@reports_paths
def _index(rows: Rows, selection: Selection) -> list[Any]:
    return selection.apply(rows)
