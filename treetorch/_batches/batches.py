"""`iter_batches`."""

import itertools
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .._arguments import check_generator, integer, usable_device
from .._rows.index import even_sizes
from .._rows.rows import Rows, as_rows
from .._tree.builds import unflatten_many
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.treedef import TreeDef, structure_in
from .delivery import Chunk, deliver
from .readers import reader_for

T = TypeVar("T")

# A chunk is gathered at once and then cut into batches. It should stay in the L2 cache.
_CHUNK_BYTES = 1 << 20
_MAX_PIECES = 2048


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

    Each batch has the structure and classes of `data`. Writing into one changes neither `data`
    nor another batch.

    Args:
        data: A tree whose arrays and columns have the same number of rows.
        batch_size: Rows in a batch.
        shuffle: Take the rows in the order of `torch.randperm(n, generator=generator)`.
        generator: The source of that order. A CPU generator works with data on any device.
        drop_last: Leave out a last batch that is not full.
        dim: The dimension that holds the rows.
        copy: False gives views of `data`, which cannot be shuffled.
        device: Deliver the tensors there. On CUDA they are copied ahead on a side stream.
        read_ahead: False reads each batch when it is asked for, for data that is written during
            the epoch. Otherwise about 1 MiB of rows is read at once.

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
    batches: Any = Batches.from_iterable(named_lazily("iter_batches", source.chunks(order)))
    batches.total = -(-len(order) // batch_size)
    return batches  # type: ignore[no-any-return]


def nonempty_rows(data: object, dim: int = 0) -> Rows:
    rows = as_rows(data, dim)
    if not rows.count:
        raise Fault("no rows", "the arrays are empty, so there is nothing to batch.")
    return rows


def permutation(count: int, generator: torch.Generator | None) -> Tensor:
    device = "cpu" if generator is None else generator.device
    return torch.randperm(count, generator=generator, device=device).cpu()


class BatchSource:
    """Makes batches of given rows, several at a time."""

    def __init__(
        self,
        rows: Rows,
        batch_size: int,
        device: torch.device | None,
        *,
        copy: bool = True,
        ahead: bool = True,
    ) -> None:
        self.treedef = TreeDef(rows.structure)
        self.batch_size = batch_size
        self.device = device
        self.readers = [
            reader_for(leaf, kind, rows.dim, copy=copy)
            for leaf, kind in zip(rows.leaves, rows.kinds, strict=True)
        ]
        self.ahead = ahead
        per_chunk = 1
        if ahead and all(reader.reads_ahead for reader in self.readers):
            per_chunk = _MAX_PIECES // len(self.readers)
            if copy or device is not None:
                batch_bytes = batch_size * sum(reader.row_bytes for reader in self.readers)
                per_chunk = min(per_chunk, _CHUNK_BYTES // max(batch_bytes, 1))
        self.chunk_rows = max(per_chunk, 1) * batch_size

    def chunks(self, order: Tensor | range) -> Iterator[list[Any]]:
        """Lists of batches that together hold the rows in `order`."""
        starts = range(0, len(order), self.chunk_rows)
        chunks: Iterator[Chunk] = (
            self._read(order[start : start + self.chunk_rows]) for start in starts
        )
        if self.device is not None:
            chunks = deliver(chunks, self.device, ahead=self.ahead)
        for start in starts:
            sizes = even_sizes(min(self.chunk_rows, starts.stop - start), self.batch_size)
            yield self._cut(next(chunks), sizes)

    def _read(self, rows: Tensor | range) -> Chunk:
        span = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return [reader.read(span) for reader in self.readers]

    def _cut(self, chunk: Chunk, sizes: list[int]) -> list[object]:
        pieces = [reader.cut(leaf, sizes) for reader, leaf in zip(self.readers, chunk, strict=True)]
        return unflatten_many(structure_in(self.treedef), pieces, len(sizes))
