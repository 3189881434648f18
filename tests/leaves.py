"""Every kind of leaf. Each is made from the numbers of its rows, so the oracle is a Python list."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

import treetorch as tt


class Labelled(torch.Tensor):
    """Loses its class in every operation but a copy, as the tensors of torchvision do."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = torch.Tensor.__torch_function__(func, (torch.Tensor,), args, kwargs)
        is_copy = func in (torch.Tensor.clone, torch.Tensor.to, torch.Tensor.detach)
        return labelled(result, **vars(args[0])) if is_copy else result


def labelled(tensor, **attributes):
    result = torch.Tensor.as_subclass(tensor, Labelled) if type(tensor) is torch.Tensor else tensor
    vars(result).update(attributes)
    return result


def grid(ids):
    return torch.tensor([[n, n + 100] for n in ids], dtype=torch.int64).view(len(ids), 2)


def sequences(ids):
    return [[n] * (n % 3) for n in ids]


def ragged(ids):
    values = torch.tensor([x for row in sequences(ids) for x in row], dtype=torch.int64)
    return tt.Ragged(values, np.cumsum([0, *map(len, sequences(ids))]))


def jagged_with_gaps(ids):
    values = torch.tensor(ids, dtype=torch.int64).repeat_interleave(3)
    lengths = torch.tensor([n % 3 for n in ids], dtype=torch.int64)
    return torch.nested.nested_tensor_from_jagged(values, torch.arange(len(ids) + 1) * 3, lengths)


def jagged_with_int32(ids):
    rows = ragged(ids)
    return torch.nested.nested_tensor_from_jagged(rows.values, rows.offsets.int())


def objects(entries):
    return np.fromiter(entries, object, len(entries))


def unsorted_sparse(ids):
    found = grid(ids).to_sparse()
    indices, values = found.indices().flip(1), found.values().flip(0)
    return torch.sparse_coo_tensor(indices, values, found.shape, check_invariants=True)


class Kind(NamedTuple):
    name: str
    make: Callable
    is_writable: bool = True
    has_sequences: bool = False  # those of `sequences`


KINDS = [
    Kind("tensor", grid),
    Kind("strided tensor", lambda ids: grid(ids).T.contiguous().T),
    Kind("uint16", lambda ids: grid(ids).to(torch.uint16)),
    Kind("no values", lambda ids: grid(ids)[:, :0]),
    Kind("subclass", lambda ids: labelled(grid(ids), unit="m")),
    Kind("sparse", lambda ids: grid(ids).to_sparse(), is_writable=False),
    Kind("unsorted sparse", unsorted_sparse, is_writable=False),
    Kind("numpy", lambda ids: grid(ids).numpy()),
    Kind("numpy text", lambda ids: np.array([f"r{n:02}" for n in ids], "U3")),
    Kind("numpy objects", lambda ids: objects(sequences(ids)), has_sequences=True),
    Kind("ragged", ragged, has_sequences=True),
    Kind("numpy ragged", lambda ids: tt.to_numpy(ragged(ids)), has_sequences=True),
    Kind("jagged", lambda ids: ragged(ids).to_nested(), has_sequences=True),
    Kind("jagged with int32", jagged_with_int32, has_sequences=True),
    Kind("jagged with gaps", jagged_with_gaps, is_writable=False, has_sequences=True),
    Kind("list", lambda ids: [f"r{n}" for n in ids]),
    Kind("list of lists", sequences, has_sequences=True),
    Kind("column of tensors", lambda ids: tt.Column(ragged(ids)), has_sequences=True),
    Kind("column of columns", lambda ids: tt.Column(tt.Column([f"a{n}", f"b{n}"]) for n in ids)),
]


def in_python(value):
    """Nested lists of what it holds, found without treetorch."""
    if isinstance(value, tt.Ragged):
        bounds = value.offsets.tolist()
        return [value.values[a:b].tolist() for a, b in pairwise(bounds)]
    if isinstance(value, torch.Tensor) and value.is_nested:
        return [row.tolist() for row in value.unbind()] if len(value) else []
    if isinstance(value, torch.Tensor):
        return (value.to_dense() if value.is_sparse else value).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(in_python, value)) if isinstance(value, list) else value


def sort_of(value):
    """Its class, and what else must survive any operation on rows."""
    array = value.values if isinstance(value, tt.Ragged) else value
    traits = [getattr(array, name, None) for name in ("dtype", "layout", "unit")]
    return type(value), type(array), traits
