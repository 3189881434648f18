"""Views and datasets of trees, and helpers to split, join and sample them."""

from .._arrays.lazy import Lazy
from .._orders.mix import Mix
from .._tables.parquet import Parquet
from .._tables.values import ArrowValue, KeyValue
from .._tables.verbs import TableView
from .._views.packed import Packed
from .._views.packs import Packs
from .._views.shards import Shards
from .._views.subset import Subset
from .._views.windows import Windows
from ._batch_sampler import BatchSampler
from ._datasets import (
    concatenate_data,
    random_batch_input,
    sampler_to_iterator,
    split_list,
    train_test_data_split,
)
from ._tree_dataset import TreeDataset

__all__ = [
    "ArrowValue",
    "BatchSampler",
    "KeyValue",
    "Lazy",
    "Mix",
    "Packed",
    "Packs",
    "Parquet",
    "Shards",
    "Subset",
    "TableView",
    "TreeDataset",
    "Windows",
    "concatenate_data",
    "random_batch_input",
    "sampler_to_iterator",
    "split_list",
    "train_test_data_split",
]
