"""Making the batches of an epoch, each when it is asked for."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import Positions
from .._arrays.sharded import Sharded
from .._orders.shares import Plan
from .._rows.kinds import ARRAY, COLUMN, CONSTANT, Kind
from .._rows.rows import Rows
from .._rows.take import take_rows
from .._tree.builds import unflatten
from .._tree.errors import Fault
from .delivery import deliver
from .padding import Padder
from .views import cut_views


class BatchSource:
    def __init__(
        self,
        rows: Rows,
        device: torch.device | None,
        padders: list[Padder | None],
        *,
        copy: bool = True,
    ) -> None:
        self.rows, self.device, self.padders, self.copy = rows, device, padders, copy

    def batches(self, plans: Iterable[Plan]) -> Iterator[Any]:
        device, structure = self.device, self.rows.structure
        if device is None:
            return self._read(plans, builds=True)
        return (unflatten(structure, deliver(leaves, device)) for leaves in self._read(plans))

    def _home(self) -> torch.device | str:
        """The device of all the rows, or else the CPU."""
        pairs = zip(self.rows.leaves, self.rows.kinds, strict=True)
        homes = [x.device if isinstance(x, Tensor) else "cpu" for x, k in pairs if k != CONSTANT]
        return homes[0] if homes.count(homes[0]) == len(homes) else "cpu"

    def _read(self, plans: Iterable[Plan], *, builds: bool = False) -> Iterator[Any]:
        """The leaves of each batch, or the tree of them."""
        rows, padders = self.rows, self.padders
        leaves, structure, kinds = rows.leaves, rows.structure, rows.kinds
        unpadded = [None if padder else x for x, padder in zip(leaves, padders, strict=True)]
        for plan in plans:
            positions = plan.positions
            if isinstance(positions, Tensor):
                positions = positions.to(self._home())
            attempts: Iterator[kernels.Attempt]
            if rows.dim:
                attempts = (kernels.declined(leaves) for _ in plan.starts)
            elif self.copy:
                attempts = kernels.gather_batches(unpadded, positions, rows.count, plan.starts)
            else:
                attempts = cut_views(unpadded, rows.count, plan)
            for start, stop in plan.spans():
                batch, declined = attempt = next(attempts)
                if declined:
                    wanted = [positions[start:stop]] * len(leaves)
                    kernels.finish(structure, attempt, self._take, leaves, kinds, wanted, padders)
                yield unflatten(structure, batch) if builds else batch
                del attempt, batch  # so that the next one can take its memory, which is cached

    def _take(self, leaf: Any, kind: Kind, wanted: Positions, padder: Padder | None) -> object:
        dim = self.rows.dim
        if kind in (ARRAY, COLUMN) and type(leaf) is not Sharded:
            count = len(leaf) if kind == COLUMN else leaf.shape[dim]
            if count < self.rows.count:
                raise Fault(
                    "the data has shrunk",
                    f"{count} rows against {self.rows.count} at first. Make the batches anew.",
                )
        return padder.take(wanted) if padder else take_rows(leaf, kind, wanted, dim, self.copy)
