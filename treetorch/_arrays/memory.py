"""Refusing a size that this machine cannot serve, before any of it is taken."""

import os

from .._tree.errors import Fault

# Windows has no `sysconf`. It promises no memory that it lacks, so its allocator refuses the rest.
MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 2**42
_SMALLEST_PIECE = 64  # bytes


def check_size(nbytes: int, what: str, advice: str) -> None:
    if nbytes > MEMORY:
        raise Fault(
            "a size that cannot be served",
            f"{what} would take {nbytes:,} bytes, and the machine has {MEMORY:,}. {advice}",
        )


def check_pieces(count: int) -> None:
    """For a list of that many views or trees, each of which is an object."""
    check_size(
        count * _SMALLEST_PIECE, f"{count:,} pieces", "Go through them with tt.iter_batches."
    )
