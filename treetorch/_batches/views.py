"""The views of an epoch. Cutting many at once takes half the time of slicing for each batch."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._arrays import kernels
from .._orders.shares import Plan
from .._rows.index import cut

_MAX_PIECES = 2048


def cut_views(leaves: list[Any], total: int, plan: Plan) -> Iterator[kernels.Attempt]:
    """For each batch of a plan that takes the rows in turn, the views of the plain leaves.

    They are declined while a tensor is not as it was, so each batch is as of its own call.
    """
    found, others = kernels.gather(leaves, slice(0), total)
    tensors = [x for x, view in zip(leaves, found, strict=True) if isinstance(view, Tensor)]
    state, step = _state(tensors), max(_MAX_PIECES // len(leaves), 1)
    for start, sizes in zip(plan.starts[::step], plan.sizes(step), strict=True):
        stop = start + sum(sizes)
        if _state(tensors) != state:
            yield from (kernels.declined(leaves) for _ in sizes)
            continue
        with torch.inference_mode(False):  # this call's mode must not reach later batches
            pieces = [
                itertools.repeat(None, len(sizes)) if view is None else cut(x[start:stop], sizes, 0)
                for x, view in zip(leaves, found, strict=True)
            ]
        for views in zip(*pieces, strict=True):
            yield (list(views), others) if _state(tensors) == state else kernels.declined(leaves)


def _state(tensors: list[Tensor]) -> list[object]:
    return [(x.requires_grad, x.shape, x.data_ptr()) for x in tensors]
