"""Bringing chunks of rows to a device."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .._arrays.basics import is_ordinary
from .._move.move import to
from .._tree.column import Column
from .._tree.errors import unnamed

Chunk = list[object]

_to = unnamed(to)


def deliver(chunks: Iterable[Chunk], device: torch.device, *, ahead: bool) -> Iterator[Chunk]:
    if ahead and device.type == "cuda":
        chunks = _copy_ahead(chunks, device)
    for chunk in chunks:
        yield [_to(x, device) if isinstance(x, Tensor | Column) else x for x in chunk]


def _copy_ahead(chunks: Iterable[Chunk], device: torch.device) -> Iterator[Chunk]:
    """Copy each chunk on a side stream while the one before it is in use."""
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    previous = None
    for chunk in chunks:
        copies = []
        with torch.cuda.stream(stream):
            for position, leaf in enumerate(chunk):
                if isinstance(leaf, Tensor) and leaf.is_cpu and is_ordinary(leaf):
                    # torch keeps the pinned block from reuse until this copy has run.
                    copies.append(leaf.pin_memory().to(device, non_blocking=True))
                    chunk[position] = copies[-1]
        current = (chunk, copies, stream.record_event())
        if previous is not None:
            yield _hand_over(*previous, device)
        previous = current
    if previous is not None:
        yield _hand_over(*previous, device)


def _hand_over(
    chunk: Chunk, copies: list[Tensor], copied: torch.cuda.Event, device: torch.device
) -> Chunk:
    consumer = torch.cuda.current_stream(device)
    consumer.wait_event(copied)
    for tensor in copies:
        # Or the side stream could reuse the memory while the consumer still reads it.
        tensor.record_stream(consumer)
    return chunk
