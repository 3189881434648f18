"""Telling a tree from a dataset, and seeing a `TensorDataset` as a tree."""

import copy
from collections.abc import Sequence
from typing import Any

from torch.utils.data import Dataset, IterableDataset, TensorDataset

from .._tree.classes import ARRAY_TYPES, TABLE_ADVICE
from .._tree.column import Column
from .._tree.errors import BadArgument, brief
from .._tree.registry import is_node


def is_tree(data: object) -> bool:
    """A list is a dataset of samples, unless it is a list of arrays such as `[x, y]`."""
    if isinstance(data, Dataset):
        return False
    if isinstance(data, Sequence) and not isinstance(data, tuple):
        is_listed = isinstance(data, list) and not isinstance(data, Column) and len(data) > 0
        return is_listed and all(isinstance(item, ARRAY_TYPES) for item in data)
    return isinstance(data, ARRAY_TYPES) or is_node(data)


def dataset_length(dataset: Any) -> int:
    is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_map_style or isinstance(dataset, IterableDataset | str):
        raise BadArgument(
            TypeError, f"expected a tree or a map-style dataset, got {brief(dataset)}."
        )
    if _goes_by_label(dataset):
        raise BadArgument(
            TypeError,
            f"indexing a {type(dataset).__name__} does not give its rows by position. "
            + TABLE_ADVICE,
        )
    return len(dataset)


def _goes_by_label(dataset: Any) -> bool:
    """A table of pandas or Arrow, or a pandas column whose labels are not its positions."""
    if hasattr(type(dataset), "iloc"):
        return dataset.ndim > 1 or list(dataset.index) != list(range(len(dataset)))
    return hasattr(type(dataset), "itercolumns")


def rows_of(dataset: TensorDataset) -> dict[str, object]:
    """Its tensors, and any other array or list with an entry a row that a subclass keeps."""
    count = len(dataset.tensors[0])
    rows: dict[str, object] = {"tensors": tuple(dataset.tensors)}
    for name, value in vars(dataset).items():
        if name == "tensors":
            continue
        if isinstance(value, list) and len(value) == count:
            rows[name] = Column(value)
        elif isinstance(value, ARRAY_TYPES) and value.shape[:1] == (count,):
            rows[name] = value
    return rows


def with_rows(dataset: TensorDataset, rows: dict[str, object]) -> TensorDataset:
    """A subclass may have any constructor, so it is copied instead."""
    result = copy.copy(dataset)
    for name, value in rows.items():
        was_list = type(vars(dataset)[name]) is list
        vars(result)[name] = list(value) if was_list and isinstance(value, list) else value
    return result
