"""Bringing a batch to a device. Any thread may send it, and the loop's thread receives it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays.interop import is_ordinary
from .._move.move import to_leaving_input
from .._rows.kinds import WHOLE_TYPES, WITH_ROWS
from .._rows.ragged import Ragged, Segmented
from .._rows.rows import Rows
from .._tree.builds import are_scalars, flatten, unflatten
from .._tree.column import Column

Receive = Callable[[], Any]


def send_rows(rows: Rows, values: list[Any], device: torch.device | None) -> Receive:
    """Start to deliver the `values` that were taken from `rows`. Constants stay where they are."""
    if device is None:
        return functools.partial(rows.build, values)
    arrive = _start_copies(values, device)
    return lambda: rows.build(
        [to_leaving_input(x, device) if isinstance(x, WITH_ROWS) else x for x in arrive()]
    )


def send_tree(tree: object, device: torch.device | None) -> Receive:
    """Start to deliver what a transform gave, all of which is moved as by `to`."""
    if device is None:
        return lambda: tree
    values, structure = flatten(tree, _is_whole)
    arrive = _start_copies(values, device)
    return lambda: to_leaving_input(unflatten(structure, arrive()), device)


def _is_whole(value: object) -> bool:
    return isinstance(value, WHOLE_TYPES)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The stream for copies to a device. There is just one, since each has its own memory pool."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _start_copies(values: list[Any], device: torch.device) -> Callable[[], list[Any]]:
    """Copy on a side stream, which need not wait for the work queued on the last batch.

    What it returns gives the values, ready for use on the stream that is current by then.
    """
    if device.type != "cuda":
        return lambda: values
    stream, copies = _side_stream(device), []

    def copied(value: Any) -> Any:
        if type(value) is Ragged and _can_pin(value.values):
            return Segmented.of_arrays(copied(value.values), copied(value.offsets))
        if type(value) is Column and not are_scalars(value):
            leaves, structure = flatten(list(value), _is_whole)
            return Column(unflatten(structure, list(map(copied, leaves))))
        if not _can_pin(value):
            return value
        copies.append(_through_pinned_memory(value, device))
        return copies[-1]

    with torch.cuda.stream(stream):
        sent = list(map(copied, values))
    have_arrived = stream.record_event()

    def arrive() -> list[Any]:
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(have_arrived)
        for copy in copies:
            # Or the side stream could reuse the memory while the consumer still reads it.
            copy.record_stream(consumer)
        return sent

    return arrive


def _can_pin(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and is_ordinary(value)


def _through_pinned_memory(tensor: Tensor, device: torch.device) -> Tensor:
    # `pin_memory` would not copy a view of pinned data, which may be written to before the transfer
    # has run. Torch keeps this block from reuse until then. A layout such as channels-last stays.
    pinned = torch.empty_like(tensor, pin_memory=True, device="cpu")
    return pinned.copy_(tensor).to(device, non_blocking=True)
