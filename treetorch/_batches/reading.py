"""Taking the rows of each batch of some plans, when it is asked for."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from torch import Tensor

from .._arrays import kernels
from .._arrays.indexing import Positions
from .._orders.shares import Plan
from .._rows.rows import Rows
from .._rows.selection import rows_at

# Makes a batch of the values that were taken from those rows.
Make = Callable[[Rows, list[Any]], Any]


def read_batches(
    rows: Rows, plans: Iterable[Plan], copies: bool = True, make: Make | None = None
) -> Iterator[Any]:
    """The batches of the plans. Without `copies`, one plan must take all rows in turn."""
    return chain.from_iterable(_read_plan(*part, copies, make) for part in _resolved(rows, plans))


def reads_of(
    rows: Rows, plans: Iterable[Plan], copies: bool
) -> Iterator[Callable[[], tuple[Rows, list[Any]]]]:
    """For each batch, a function that reads it on any thread. It gives what a `Make` takes."""

    def read(data: Rows, positions: Positions) -> tuple[Rows, list[Any]]:
        return data, data.take(rows_at(positions, copies))

    for data, plan in _resolved(rows, plans):
        for start, stop in plan.spans():
            yield functools.partial(read, data, plan.positions[start:stop])
        del data  # decoded rows make room for the next


def _resolved(rows: Rows, plans: Iterable[Plan]) -> Iterator[tuple[Rows, Plan]]:
    """The rows beneath a view, and the plans in those."""
    for plan in plans if rows.is_stored else chain.from_iterable(map(Plan.in_parts, plans)):
        data, positions = rows.resolved(plan.positions)
        own, most = Plan(positions, plan.starts), data.rows_at_once
        for part in own.in_parts(most) if most else [own]:
            yield _in_memory(data, part)


def _in_memory(rows: Rows, plan: Plan) -> tuple[Rows, Plan]:
    """Decode the rows of a plan if they need it, and move its positions to their device."""
    data, positions = rows.loaded(plan.positions)
    if isinstance(positions, Tensor):
        stored = [leaf.value for leaf in data.leaves if leaf.has_rows]
        homes = {x.device if isinstance(x, Tensor) else "cpu" for x in stored}
        positions = positions.to(homes.pop() if len(homes) == 1 else "cpu")
    return data, Plan(positions, plan.starts)


def _read_plan(rows: Rows, plan: Plan, copies: bool, make: Make | None) -> Iterator[Any]:
    values, structure, positions = rows.values, rows.structure, plan.positions

    def finish(attempt: kernels.Attempt, start: int, stop: int) -> list[Any]:
        return rows.take(rows_at(positions[start:stop], copies), attempt)

    build = rows.builder() if make is None else lambda _, taken: make(rows, taken)
    idx, bounds = positions if copies else None, chain(plan.starts, [len(positions)])
    batches = kernels.gather_batches(values, idx, rows.count, bounds, finish, build, structure)
    if batches is None or rows.dim:
        return (build(structure, finish(kernels.declined(values), *span)) for span in plan.spans())
    return batches
