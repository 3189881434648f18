"""Lengths that tell the side of their padding."""

from typing import Any, final

import torch
from torch import Tensor


def _keeping_the_class(method: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        # Torch formats only a plain tensor as a number, and `deepcopy` asks for a 0-d new one.
        return (
            result.as_subclass(LeftLengths) if result.ndim or method is Tensor.new_empty else result
        )

    return call


@final
class LeftLengths(Tensor):
    """The lengths that `collate` gives for a field that it padded on the left.

    From this class `uncollate` learns the side. Moving, copying and indexing keep it, and any
    computation gives a plain tensor.

    Examples:
        >>> tt.collate([[5, 6], [7]], pad=0, pad_side="left", return_lengths=True)
        (tensor([[5, 6], [0, 7]]), LeftLengths([2, 1]))
    """

    __torch_function__ = torch.nn.Parameter.__torch_function__  # which is to do nothing
    to, cpu, cuda = map(_keeping_the_class, (Tensor.to, Tensor.cpu, Tensor.cuda))
    clone, detach = map(_keeping_the_class, (Tensor.clone, Tensor.detach))
    pin_memory, new_empty = map(_keeping_the_class, (Tensor.pin_memory, Tensor.new_empty))
    __getitem__ = _keeping_the_class(Tensor.__getitem__)


torch.serialization.add_safe_globals([LeftLengths])
