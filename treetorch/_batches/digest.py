"""A digest of a loader's data, by which ranks notice that each was given its own."""

import hashlib
import numbers

import numpy as np
import torch
from torch import Tensor

from .._arrays.interop import as_tensor, is_numeric, is_ordinary
from .._rows.ragged import Ragged
from .._rows.rows import Rows
from .._rows.selection import rows_at

_SAMPLED_ROWS, _SAMPLED_VALUES = 16, 1024


def digest_of(rows: Rows) -> str:
    """A digest of a few rows, which are spread over the data."""
    count = min(_SAMPLED_ROWS, rows.count)
    spread = [(rows.count - 1) * n // max(count - 1, 1) for n in range(count)]
    pairs = zip(rows.leaves, rows.take(rows_at(torch.tensor(spread, device="cpu"))), strict=True)
    # Sorted, since ranks may order their keys differently.
    sketches = sorted(_sketch(taken) if leaf.has_rows else "" for leaf, taken in pairs)
    return hashlib.sha256(ascii(sketches).encode()).hexdigest()[:16]


def _sketch(value: object) -> str:
    """Text that shows neither a device nor an address."""
    if isinstance(value, np.ndarray):
        value = as_tensor(value) if is_numeric(value) else value.tolist()
    if isinstance(value, Tensor):
        return _sketch_of_tensor(value)
    if isinstance(value, (list, tuple, Ragged)):
        return str([_sketch(entry) for entry, _ in zip(value, range(_SAMPLED_ROWS), strict=False)])
    if isinstance(value, float):
        return f"{value:.2e}"
    is_exact = isinstance(value, (str, bytes, numbers.Integral))
    return repr(value) if is_exact else type(value).__name__


def _sketch_of_tensor(tensor: Tensor) -> str:
    if tensor.is_meta or not is_ordinary(tensor.detach()):
        return str(tensor.dtype)
    flat = tensor.detach().flatten()
    # An odd step does not keep to the same few columns.
    values = flat[:: len(flat) // _SAMPLED_VALUES | 1].cpu()
    if not (values.is_floating_point() or values.is_complex()):
        return f"{tuple(tensor.shape)} {values.tolist()}"
    # Ranks that compute their floats may round them differently, so only a few digits of a few
    # sums count. The weights make the order of the values count too.
    sizes = np.abs(np.nan_to_num(np.array(values.tolist()), posinf=0, neginf=0))
    parts = np.array_split(sizes * np.linspace(0.5, 1, len(sizes)), 4)
    return f"{tuple(tensor.shape)} {[_sketch(float(part.sum())) for part in parts]}"
