"""Datasets of trees, and helpers to split, join and sample them."""

from .._views.shards import Shards
from ._batch_sampler import BatchSampler
from ._sampling import random_batch_input, sampler_to_iterator
from ._splitting import concatenate_data, split_list, train_test_data_split
from ._tree_dataset import TreeDataset

__all__ = [
    "BatchSampler",
    "Shards",
    "TreeDataset",
    "concatenate_data",
    "random_batch_input",
    "sampler_to_iterator",
    "split_list",
    "train_test_data_split",
]
