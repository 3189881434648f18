"""Making the batches of an epoch, each when it is asked for."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._orders.shares import Plan
from .._rows.kinds import leaf_of
from .._rows.rows import Rows
from .._rows.selection import rows_at
from .._tree.builds import unflatten, unflatten_in_a_loop
from .._tree.structure import Structure
from .delivery import deliver

_MAX_VIEWS_AT_ONCE = 2048


def read_batches(
    rows: Rows, plans: Iterable[Plan], device: torch.device | None = None, copies: bool = True
) -> Iterator[Any]:
    return chain.from_iterable(_read_plan(rows, plan, device, copies) for plan in plans)


def _read_plan(rows: Rows, plan: Plan, device: torch.device | None, copies: bool) -> Iterator[Any]:
    positions, structure = plan.positions, rows.structure
    if isinstance(positions, Tensor):
        positions = positions.to(_home_of(rows))

    def finish(attempt: kernels.Attempt, start: int, stop: int) -> list[Any]:
        return (
            rows.take(rows_at(positions[start:stop], copies), attempt) if attempt[1] else attempt[0]
        )

    def delivered(structure: Structure, values: list[Any]) -> Any:
        return unflatten(structure, deliver(values, device))

    build = unflatten_in_a_loop() if device is None else delivered
    attempts: Iterator[kernels.Attempt] = (kernels.declined(rows.values) for _ in plan.starts)
    if not rows.dim and copies:
        bounds = chain(plan.starts, [len(positions)])
        batches = kernels.gather_batches(
            rows.values, positions, rows.count, bounds, finish, build, structure
        )
        if batches is not None:
            return batches
    elif not rows.dim:
        attempts = _cut_views(rows, plan)
    return (build(structure, finish(next(attempts), *span)) for span in plan.spans())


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
