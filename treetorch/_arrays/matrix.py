"""Laying columns side by side, so that each row of the matrix is in one place."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch

from .._tree.classes import NumPyArray
from . import kernels
from .segments import offsets_in_numpy

_BYTES_AT_ONCE = 2**24  # of the matrix. The columns that are cast for it take as many again.


def fill_matrix(matrix: NumPyArray, columns: list[list[NumPyArray]]) -> None:
    """Each column is a list of vectors that follow one another. Their values must fit."""
    bounds = [offsets_in_numpy(np.array(list(map(len, pieces)), np.int64)) for pieces in columns]
    step = max(_BYTES_AT_ONCE // max(matrix[:1].nbytes, 1), 1)
    cuts = np.unique(np.concatenate([np.arange(0, len(matrix), step), *bounds]))
    numbers = [(own.searchsorted(cuts[:-1], "right") - 1).tolist() for own in bounds]
    starts = [own.tolist() for own in bounds]

    def fill(span: int, first: int, stop: int) -> None:
        vectors = []
        for pieces, own_numbers, own_starts in zip(columns, numbers, starts, strict=True):
            start = own_starts[own_numbers[span]]
            vector = pieces[own_numbers[span]][first - start : stop - start]
            vectors.append(vector.astype(matrix.dtype, copy=False))
        if not kernels.interleave(vectors, matrix[first:stop]):
            np.stack(vectors, 1, out=matrix[first:stop])

    spans = [(span, *pair) for span, pair in enumerate(pairwise(cuts.tolist()))]
    if matrix.nbytes <= _BYTES_AT_ONCE or torch.get_num_threads() == 1:
        for span in spans:
            fill(*span)
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(lambda span: fill(*span), spans))
