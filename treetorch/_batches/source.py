"""Making the batches of an epoch, each when it is asked for."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import along, gather, is_ordinary
from .._arrays.copying import own_entries
from .._rows.index import cut, even_sizes
from .._rows.kinds import ARRAY, COLUMN, CONSTANT, Kind, column_like
from .._rows.rows import Rows
from .._tree.builds import are_scalars, unflatten, unflatten_many
from .._tree.classes import Array
from .._tree.errors import Fault
from .._tree.objects import is_object_array
from .._tree.structure import each_leaf
from .delivery import deliver
from .views import MAX_PIECES, cut_views

Order = Tensor | range

# For another device, the rows of several batches make one chunk, which is transferred at once.
_CHUNK_BYTES = 1 << 20


class BatchSource:
    def __init__(
        self,
        rows: Rows,
        batch_size: int,
        device: torch.device | None,
        *,
        copy: bool = True,
        ahead: bool = True,
    ) -> None:
        self.rows, self.batch_size, self.device = rows, min(batch_size, rows.count), device
        self.copy, self.ahead = copy, ahead

    def batches(self, order: Order) -> Iterator[Any]:
        """The batches that together hold the rows in `order`."""
        device, structure = self.device, self.rows.structure
        if isinstance(order, Tensor):
            order = order.to(self._home())
        if device is None:
            return self._read(order, self.batch_size, builds=True)
        if self._reads_ahead(device):
            return self._by_chunks(order, device)
        batches = deliver(self._read(order, self.batch_size), device, ahead=False)
        return (unflatten(structure, batch.leaves) for batch in batches)

    def _home(self) -> torch.device | str:
        """The device of all the rows, or else the CPU."""
        pairs = zip(self.rows.leaves, self.rows.kinds, strict=True)
        homes = [x.device if isinstance(x, Tensor) else "cpu" for x, k in pairs if k != CONSTANT]
        return homes[0] if homes.count(homes[0]) == len(homes) else "cpu"

    def _read(self, order: Order, size: int, *, builds: bool = False) -> Iterator[Any]:
        """The leaves for each `size` rows of `order`, or the tree of them."""
        rows, length = self.rows, len(order)
        leaves, structure, count = rows.leaves, rows.structure, rows.count
        starts = range(0, length, size)
        attempts: Iterator[kernels.Attempt]
        if rows.dim:
            attempts = (kernels.declined(leaves) for _ in starts)
        elif self.copy:
            attempts = kernels.gather_batches(leaves, order, count, size)
        else:
            attempts = cut_views(leaves, count, length, size)
        for start in starts:
            batch, declined = attempt = next(attempts)
            if declined:
                wanted = [order[start : start + size]] * len(leaves)
                kernels.finish(structure, attempt, self._take, leaves, rows.kinds, wanted)
            yield unflatten(structure, batch) if builds else batch
            del attempt, batch  # so that the next one can take its memory, which is in the cache

    def _take(self, leaf: Any, kind: Kind, wanted: Order) -> object:
        if kind == CONSTANT:
            return leaf
        dim = self.rows.dim
        count = len(leaf) if kind == COLUMN else leaf.shape[dim]
        if count < self.rows.count:
            raise Fault(
                "the data has shrunk",
                f"{count} rows against {self.rows.count} at first. Make the batches anew.",
            )
        if kind == COLUMN:
            taken: object = _take_entries(leaf, wanted)
        else:
            taken = _take_rows(leaf, wanted, dim and dim % leaf.ndim, self.copy)
        return own_entries(taken, strict=kind == COLUMN) if self.copy else taken

    def _reads_ahead(self, device: torch.device) -> bool:
        # Batches that came from one gather would share a graph, which the first backward frees.
        tensors = [leaf for leaf in self.rows.leaves if isinstance(leaf, Tensor)]
        return self.ahead and device.type != "cpu" and all(map(is_ordinary, tensors))

    def _by_chunks(self, order: Order, device: torch.device) -> Iterator[Any]:
        structure, size = self.rows.structure, self._batches_a_chunk() * self.batch_size
        chunks = deliver(self._read(order, size), device, ahead=True)
        for start in range(0, len(order), size):
            sizes = even_sizes(min(size, len(order) - start), self.batch_size)
            tracks_grad = torch.is_grad_enabled()
            # This call's inference mode must not reach later batches.
            with torch.inference_mode(False), torch.set_grad_enabled(tracks_grad):
                chunk = next(chunks)
                kinds = self.rows.kinds
                pieces = each_leaf(structure, self._cut, chunk.leaves, kinds, [sizes] * len(kinds))
            for batch in unflatten_many(structure, pieces, len(sizes)):
                chunk.hand_over()
                yield batch

    def _batches_a_chunk(self) -> int:
        rows, row_bytes = self.rows, 0
        if rows.dim and self.copy:  # the batches would not be contiguous
            return 1
        for leaf, kind in zip(rows.leaves, rows.kinds, strict=True):
            if is_object_array(leaf) or (kind == COLUMN and not are_scalars(leaf)):
                return 1  # its rows are of unknown size
            if kind == ARRAY:
                row_bytes += math.prod(leaf.shape) * leaf.itemsize // rows.count
        by_size = _CHUNK_BYTES // max(row_bytes * self.batch_size, 1)
        return max(min(by_size, MAX_PIECES // len(rows.leaves)), 1)

    def _cut(self, chunk: Any, kind: Kind, sizes: list[int]) -> Sequence[object]:
        if kind == CONSTANT or len(sizes) == 1:
            return [chunk] * len(sizes)
        if kind == COLUMN or not self.copy:
            return cut(chunk, sizes, self.rows.dim)
        if isinstance(chunk, Tensor):
            # Views share a version counter: writing into one would break the backward of another.
            return chunk.unsafe_split_with_sizes(sizes)
        return [piece.copy() for piece in np.split(chunk, np.cumsum(sizes[:-1]))]


def _take_rows(array: Array, wanted: Order, dim: int, copy: bool) -> object:
    if copy and isinstance(array, np.memmap):  # a copy should not claim to be backed by a file
        array = np.asarray(array)
    if isinstance(wanted, range):
        if isinstance(array, np.ndarray) or array.layout is torch.strided:
            span = slice(wanted.start, wanted.stop)
            view = array[along(dim, span) if dim else span]
            return _copy(view) if copy else view
        wanted = torch.arange(wanted.start, wanted.stop, device="cpu")
    return gather(array, wanted, dim)


def _take_entries(column: list[object], wanted: Order) -> list[object]:
    if isinstance(wanted, range):
        return column_like(column, column[wanted.start : wanted.stop])
    return column_like(column, [column[position] for position in wanted.tolist()])


def _copy(array: Array) -> Array:
    return array.clone() if isinstance(array, Tensor) else array.copy()
