"""Taking memory, and refusing a size that this machine cannot serve before any is taken."""

import os

import numpy as np

from .._tree.classes import NumPyArray
from .._tree.errors import Fault

# Windows has no `sysconf`. It promises no memory that it lacks, so its allocator refuses the rest.
MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 2**42
_SMALLEST_PIECE = 64  # bytes
ALIGNMENT = 64  # of torch's own tensors, which compiled kernels may count on


def aligned_zeros(nbytes: int) -> NumPyArray:
    """NumPy asks for huge pages, from which scattered rows are read faster. Torch does not."""
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:nbytes]


def check_size(nbytes: int, what: str, advice: str) -> None:
    if nbytes > MEMORY:
        raise Fault(
            "a size that cannot be served",
            f"{what} would take {nbytes:,} bytes, and the machine has {MEMORY:,}. {advice}",
        )


def check_pieces(count: int) -> None:
    """Refuse a list of more views or trees than the memory can hold as Python objects."""
    check_size(count * _SMALLEST_PIECE, f"{count:,} pieces", "Use tt.iter_batches.")
