"""Making the batches of an epoch, each when it is asked for."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import Order, is_ordinary
from .._arrays.sharded import Sharded, model_of, parts_of
from .._rows.index import cut
from .._rows.kinds import ARRAY, COLUMN, CONSTANT, RAGGED, Kind
from .._rows.rows import Rows
from .._rows.take import take_rows
from .._tree.builds import are_scalars, unflatten, unflatten_many
from .._tree.errors import Fault
from .._tree.objects import is_object_array
from .._tree.structure import each_leaf
from .delivery import deliver
from .padding import Padder
from .plan import Plan
from .views import MAX_PIECES, cut_views

# For another device, the rows of several batches make one chunk, which is transferred at once.
_CHUNK_BYTES = 1 << 20


class BatchSource:
    def __init__(
        self,
        rows: Rows,
        device: torch.device | None,
        padders: list[Padder | None],
        *,
        copy: bool = True,
        ahead: bool = True,
    ) -> None:
        self.rows, self.device, self.padders = rows, device, padders
        self.copy, self.ahead = copy, ahead

    def batches(self, plan: Plan) -> Iterator[Any]:
        device, structure = self.device, self.rows.structure
        if isinstance(plan.order, Tensor):
            plan = Plan(plan.order.to(self._home()), plan.starts)
        if device is None:
            return self._read(plan, builds=True)
        if self._reads_ahead(device):
            return self._by_chunks(plan, device)
        batches = deliver(self._read(plan), device, ahead=False)
        return (unflatten(structure, batch.leaves) for batch in batches)

    def _home(self) -> torch.device | str:
        """The device of all the rows, or else the CPU."""
        pairs = zip(self.rows.leaves, self.rows.kinds, strict=True)
        homes = [x.device if isinstance(x, Tensor) else "cpu" for x, k in pairs if k != CONSTANT]
        return homes[0] if homes.count(homes[0]) == len(homes) else "cpu"

    def _read(self, plan: Plan, *, builds: bool = False) -> Iterator[Any]:
        """The leaves of each batch, or the tree of them."""
        rows, order, padders = self.rows, plan.order, self.padders
        leaves, structure, kinds = rows.leaves, rows.structure, rows.kinds
        unpadded = [None if padder else x for x, padder in zip(leaves, padders, strict=True)]
        attempts: Iterator[kernels.Attempt]
        if rows.dim:
            attempts = (kernels.declined(leaves) for _ in plan.starts)
        elif self.copy:
            attempts = kernels.gather_batches(unpadded, order, rows.count, plan.starts)
        else:
            attempts = cut_views(unpadded, rows.count, plan)
        for start, stop in plan.spans():
            batch, declined = attempt = next(attempts)
            if declined:
                wanted = [order[start:stop]] * len(leaves)
                kernels.finish(structure, attempt, self._take, leaves, kinds, wanted, padders)
            yield unflatten(structure, batch) if builds else batch
            del attempt, batch  # so that the next one can take its memory, which is in the cache

    def _take(self, leaf: Any, kind: Kind, wanted: Order, padder: Padder | None) -> object:
        dim = self.rows.dim
        if kind in (ARRAY, COLUMN) and type(leaf) is not Sharded:
            count = len(leaf) if kind == COLUMN else leaf.shape[dim]
            if count < self.rows.count:
                raise Fault(
                    "the data has shrunk",
                    f"{count} rows against {self.rows.count} at first. Make the batches anew.",
                )
        return padder.take(wanted) if padder else take_rows(leaf, kind, wanted, dim, self.copy)

    def _reads_ahead(self, device: torch.device) -> bool:
        # Batches that came from one gather would share a graph, which the first backward frees.
        parts = itertools.chain.from_iterable(map(parts_of, self.rows.leaves))
        tensors = (part for part in parts if isinstance(part, Tensor))
        return self.ahead and device.type != "cpu" and all(map(is_ordinary, tensors))

    def _by_chunks(self, plan: Plan, device: torch.device) -> Iterator[Any]:
        structure, kinds = self.rows.structure, self.rows.kinds
        step = self._batches_a_chunk(len(plan.order) // max(len(plan.starts), 1))
        chunks = deliver(self._read(Plan(plan.order, plan.starts[::step])), device, ahead=True)
        for sizes in plan.sizes(step):
            tracks_grad = torch.is_grad_enabled()
            # This call's inference mode must not reach later batches.
            with torch.inference_mode(False), torch.set_grad_enabled(tracks_grad):
                chunk = next(chunks)
                pieces = each_leaf(structure, self._cut, chunk.leaves, kinds, [sizes] * len(kinds))
            for batch in unflatten_many(structure, pieces, len(sizes)):
                chunk.hand_over()
                yield batch

    def _batches_a_chunk(self, batch_size: int) -> int:
        rows, row_bytes = self.rows, 0
        if (rows.dim and self.copy) or any(self.padders):  # the batches would not be contiguous
            return 1
        for leaf, kind in zip(rows.leaves, rows.kinds, strict=True):
            model = model_of(leaf)
            if (
                kind == RAGGED
                or is_object_array(model)
                or (kind == COLUMN and not are_scalars(leaf))
            ):
                return 1  # its rows are of unknown size
            if kind == ARRAY:
                others = [n for axis, n in enumerate(model.shape) if axis != rows.dim % model.ndim]
                row_bytes += math.prod(others) * model.itemsize
        by_size = _CHUNK_BYTES // max(row_bytes * batch_size, 1)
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
