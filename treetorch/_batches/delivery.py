"""Bringing the leaves of a batch to a device."""

import functools

import torch
from torch import Tensor

from .._arrays.basics import is_ordinary
from .._move.move import to_leaving_input
from .._rows.kinds import WITH_ROWS


def deliver(leaves: list[object], device: torch.device) -> list[object]:
    if device.type == "cuda":
        leaves = _copy_beside_the_step(leaves, device)
    return [to_leaving_input(x, device) if isinstance(x, WITH_ROWS) else x for x in leaves]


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
