"""Making the batches of an epoch, each when it is asked for."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._orders.shares import Plan
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf
from .._rows.rows import Rows
from .._rows.selection import rows_at
from .._tree.builds import unflatten_in_a_loop
from .._tree.errors import Fault
from .delivery import deliver

_MAX_VIEWS_AT_ONCE = 2048


def read_batches(
    rows: Rows, plans: Iterable[Plan], device: torch.device | None = None, copies: bool = True
) -> Iterator[Any]:
    structure, unflatten = rows.structure, unflatten_in_a_loop()

    def check_count(leaf: Leaf) -> None:
        if leaf.has_rows and (count := leaf.count()) < rows.count:
            detail = f"{count} rows against {rows.count} at first. Make the batches anew."
            raise Fault("the data has shrunk", detail)

    for plan in plans:
        positions = plan.positions
        if isinstance(positions, Tensor):
            positions = positions.to(_home_of(rows))
        attempts: Iterator[kernels.Attempt]
        if rows.dim:
            attempts = (kernels.declined(rows.values) for _ in plan.starts)
        elif copies:
            attempts = kernels.gather_batches(rows.values, positions, rows.count, plan.starts)
        else:
            attempts = _cut_views(rows, plan)
        for start, stop in plan.spans():
            batch, declined = attempt = next(attempts)
            if declined:
                kernels.finish(structure, attempt, check_count, rows.leaves)
                rows.take(rows_at(positions[start:stop], copies), attempt)
            yield unflatten(structure, batch if device is None else deliver(batch, device))
            del attempt, batch  # so that the next one can take its memory, which is cached


def _home_of(rows: Rows) -> torch.device | str:
    """The device of all the rows, or else the CPU."""
    values = [leaf.value for leaf in rows.leaves if leaf.has_rows]
    homes = {x.device if isinstance(x, Tensor) else "cpu" for x in values}
    return homes.pop() if len(homes) == 1 else "cpu"


def _cut_views(rows: Rows, plan: Plan) -> Iterator[kernels.Attempt]:
    """The views of the plain leaves. Cutting many at once takes half the time of slicing each.

    They are declined while a tensor is not as it was, so each batch is as of its own call.
    """
    step = _MAX_VIEWS_AT_ONCE // len(rows.values)
    if step < 8:  # too few to gain from it
        yield from (kernels.gather(rows.values, slice(*x), rows.count) for x in plan.spans())
        return
    found, others = kernels.gather(rows.values, slice(0), rows.count)
    tensors = [x for x, view in zip(rows.values, found, strict=True) if isinstance(view, Tensor)]
    state = _state(tensors)
    for start, sizes in zip(plan.starts[::step], plan.sizes(step), strict=True):
        if _state(tensors) != state:
            yield from (kernels.declined(found) for _ in sizes)
            continue
        with torch.inference_mode(False):  # this call's mode must not reach later batches
            pieces = [
                [None] * len(sizes)
                if view is None
                else leaf_of(x[start : start + sum(sizes)]).cut(sizes)
                for x, view in zip(rows.values, found, strict=True)
            ]
        for views in zip(*pieces, strict=True):
            yield (list(views), others) if _state(tensors) == state else kernels.declined(found)


def _state(tensors: list[Tensor]) -> list[object]:
    return [(x.requires_grad, x.shape, x.data_ptr()) for x in tensors]
