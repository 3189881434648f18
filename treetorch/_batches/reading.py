"""Making the batches of an epoch, each when it is asked for, and bringing them to a device."""

import functools
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._arrays.basics import is_ordinary
from .._move.move import to_leaving_input
from .._orders.shares import Plan
from .._rows.kinds import WITH_ROWS
from .._rows.rows import Rows
from .._rows.selection import rows_at
from .._tree.structure import Structure


def read_batches(
    rows: Rows, plans: Iterable[Plan], device: torch.device | None = None, copies: bool = True
) -> Iterator[Any]:
    """Without `copies`, there must be one plan, which takes all rows in turn."""
    if not rows.is_stored:
        plans = chain.from_iterable(map(Plan.in_parts, plans))
    return chain.from_iterable(_read_plan(rows, plan, device, copies) for plan in plans)


def _read_plan(rows: Rows, plan: Plan, device: torch.device | None, copies: bool) -> Iterator[Any]:
    rows, positions = rows.resolved(plan.positions)
    values, structure = rows.values, rows.structure
    if isinstance(positions, Tensor):
        stored = [leaf.value for leaf in rows.leaves if leaf.has_rows]
        homes = {x.device if isinstance(x, Tensor) else "cpu" for x in stored}
        positions = positions.to(homes.pop() if len(homes) == 1 else "cpu")

    def finish(attempt: kernels.Attempt, start: int, stop: int) -> list[Any]:
        return rows.take(rows_at(positions[start:stop], copies), attempt)

    build = rows.builder() if device is None else functools.partial(_deliver, device, rows)
    idx, bounds = positions if copies else None, chain(plan.starts, [len(positions)])
    batches = kernels.gather_batches(values, idx, rows.count, bounds, finish, build, structure)
    if batches is None or rows.dim:
        return (build(structure, finish(kernels.declined(values), *span)) for span in plan.spans())
    return batches


def _deliver(device: torch.device, rows: Rows, _: Structure, leaves: list[object]) -> Any:
    if device.type == "cuda":
        leaves = _copy_beside_the_step(leaves, device)
    moved = [to_leaving_input(x, device) if isinstance(x, WITH_ROWS) else x for x in leaves]
    return rows.build(moved)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device, since each stream has a memory pool of its own."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _copy_beside_the_step(leaves: list[object], device: torch.device) -> list[object]:
    """On a side stream, so that the copy need not wait for the work queued on the last batch."""
    consumer, stream = torch.cuda.current_stream(device), _side_stream(device)
    copied = list(leaves)
    with torch.cuda.stream(stream):
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and leaf.is_cpu and is_ordinary(leaf):
                # `pin_memory` would not copy a view of pinned data, which may be written to before
                # the transfer has run. Torch keeps this block from reuse until then.
                pinned = torch.empty(leaf.shape, dtype=leaf.dtype, device="cpu", pin_memory=True)
                copied[position] = moved = pinned.copy_(leaf).to(device, non_blocking=True)
                # Or the side stream could reuse the memory while the consumer still reads it.
                moved.record_stream(consumer)
    consumer.wait_stream(stream)
    return copied
