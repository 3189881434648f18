"""Laying columns side by side, so that each row of the matrix is in one place."""

from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import numpy as np
import torch

from .._tree.classes import NumPyArray
from . import kernels

_BYTES_AT_ONCE = 2**25  # of the matrix. The columns that are cast for it take as many again.


def fill_matrix(matrix: NumPyArray, columns: list[list[NumPyArray]]) -> None:
    """Each column is a list of vectors that follow one another. Their values must fit."""
    bounds = [list(accumulate(map(len, pieces), initial=0)) for pieces in columns]
    step = max(_BYTES_AT_ONCE // max(matrix[:1].nbytes, 1), 1)
    spans = pairwise(sorted({*range(0, len(matrix), step)}.union(*bounds)))

    def fill(first: int, stop: int) -> None:
        vectors = []
        for pieces, starts in zip(columns, bounds, strict=True):
            number = bisect_right(starts, first) - 1
            vector = pieces[number][first - starts[number] : stop - starts[number]]
            vectors.append(vector.astype(matrix.dtype, copy=False))
        if not kernels.interleave(vectors, matrix[first:stop]):
            np.stack(vectors, 1, out=matrix[first:stop])

    if matrix.nbytes <= _BYTES_AT_ONCE or torch.get_num_threads() == 1:
        for span in spans:
            fill(*span)
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(lambda span: fill(*span), spans))
