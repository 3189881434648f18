"""`iter_batches`."""

import itertools
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .._arguments import check_generator, integer, usable_device
from .._rows.rows import Rows, as_rows
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.structure import each_leaf
from .source import BatchSource

T = TypeVar("T")


class Batches(itertools.chain[T], Generic[T]):
    """An iterator over batches. `len()` is their total number."""

    total: int

    def __len__(self) -> int:
        return self.total


@verb
def iter_batches(
    data: T,
    /,
    batch_size: int,
    *,
    shuffle: bool = False,
    generator: torch.Generator | None = None,
    drop_last: bool = False,
    dim: int = 0,
    copy: bool = True,
    device: torch.device | str | int | None = None,
    read_ahead: bool = True,
) -> Batches[T]:
    """One epoch over the rows of `data`, as an iterator with `len()`.

    Each batch has the structure and classes of `data`. It is read when it is asked for, into
    memory of its own.

    Args:
        data: A tree whose arrays and columns have the same number of rows.
        batch_size: Rows in a batch.
        shuffle: Take the rows in the order of `torch.randperm(n, generator=generator)`.
        generator: The source of that order. A CPU generator works with data on any device.
        drop_last: Leave out a last batch that is not full.
        dim: The dimension that holds the rows.
        copy: False gives views of `data`, which cannot be shuffled.
        device: Deliver the tensors there. On CUDA they are copied ahead on a side stream.
        read_ahead: For a `device` other than the CPU, read and transfer about 1 MiB of rows at
            once. Pass False if you write to the data during the epoch.

    Examples:
        >>> data = {"x": torch.arange(5), "name": list("abcde")}
        >>> for batch in tt.iter_batches(data, 3):
        ...     print(batch)
        {'x': tensor([0, 1, 2]), 'name': ['a', 'b', 'c']}
        {'x': tensor([3, 4]), 'name': ['d', 'e']}
    """
    batch_size = integer("batch_size", batch_size, 1)
    check_generator(generator)
    if generator is not None and not shuffle:
        raise BadArgument(ValueError, "a generator has no effect without shuffle=True.")
    if shuffle and not copy:
        raise BadArgument(ValueError, "shuffled rows cannot be views. Leave copy=True.")
    rows = nonempty_rows(data, integer("dim", dim))
    source = BatchSource(rows, batch_size, usable_device(device), copy=copy, ahead=read_ahead)
    order = permutation(rows.count, generator) if shuffle else range(rows.count)
    if drop_last:
        order = order[: rows.count - rows.count % batch_size]
    batches: Any = Batches(named_lazily("iter_batches", source.batches(order)))
    batches.total = -(-len(order) // batch_size)
    return batches  # type: ignore[no-any-return]


def nonempty_rows(data: object, dim: int = 0) -> Rows:
    rows = as_rows(data, dim)
    if not rows.count:
        raise Fault("no rows", "the arrays are empty, so there is nothing to batch.")
    each_leaf(rows.structure, _refuse_compressed, rows.leaves)
    return rows


def _refuse_compressed(leaf: object) -> None:
    if isinstance(leaf, Tensor) and leaf.layout not in (torch.strided, torch.sparse_coo):
        raise Fault(
            f"a tensor with the layout {leaf.layout}",
            "torch cannot take rows of it. Convert it with to_sparse() or to_dense().",
        )


def permutation(count: int, generator: torch.Generator | None) -> Tensor:
    device = "cpu" if generator is None else generator.device
    return torch.randperm(count, generator=generator, device=device).cpu()
